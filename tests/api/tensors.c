/* Adding tensors, looking at them, and moving their values. */
#include "parts.h"

START_TEST(a_tensor_tells_what_it_was_added_as)
{
    talweg_optimizer *opt = new_optimizer("nadam");
    OK(talweg_add_group(opt, "scales", "sgd"));
    const char *const name = "couche \"\xC3\xA9\" %s\n";
    talweg_tensor *matrix, *scalar, *found;
    OK(talweg_add_tensor(&matrix, opt, name, 2, (size_t[]){3, 5}, NULL));
    OK(talweg_add_tensor(&scalar, opt, "scale", 0, NULL, "scales"));

    ck_assert_str_eq(talweg_tensor_name(matrix), name);
    ck_assert_str_eq(talweg_tensor_group(scalar), "scales");
    ck_assert_uint_eq(talweg_tensor_rank(matrix), 2);
    ck_assert_uint_eq(talweg_tensor_shape(matrix)[1], 5);
    ck_assert_ptr_eq(talweg_tensor_at(opt, 1), scalar);
    ck_assert_ptr_null(talweg_tensor_at(opt, 2));
    OK(talweg_find_tensor(&found, opt, name));
    ck_assert_ptr_eq(found, matrix);
    REFUSED(talweg_find_tensor(&found, opt, "Scale"), TALWEG_INVALID, "no tensor \"Scale\"");

    const char *const roles[] = {"param", "grad", "exp_avg", "exp_avg_sq", "mu_product", NULL};
    for (size_t i = 0; i < COUNT(roles); i++)
        ck_assert_pstr_eq(talweg_role_at(matrix, i), roles[i]);
    ck_assert_ptr_null(talweg_role_at(scalar, 2));
    ck_assert_uint_eq(role_size(matrix, "exp_avg"), 15);
    ck_assert_uint_eq(role_size(matrix, "mu_product"), 1);
    ck_assert_uint_eq(role_size(scalar, "param"), 1);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_refused_tensor_is_not_added)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    talweg_tensor *w = add_vector(opt, "w", 1, NULL), *found;
    char long_name[TALWEG_MAX_NAME + 2] = {0};
    memset(long_name, 'n', TALWEG_MAX_NAME + 1);
    const size_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1}, wraps[] = {1UL << 32, 1UL << 32};

    REFUSED(talweg_add_tensor(NULL, opt, "w", 1, ones, NULL), TALWEG_INVALID, "\"w\" already");
    REFUSED(talweg_add_tensor(NULL, opt, "", 1, ones, NULL), TALWEG_INVALID, "1 to 1023 bytes");
    REFUSED(talweg_add_tensor(NULL, opt, long_name, 1, ones, NULL), TALWEG_INVALID, "1023 bytes");
    REFUSED(talweg_add_tensor(NULL, opt, "caf\xE9", 1, ones, NULL), TALWEG_INVALID, "UTF-8");
    REFUSED(talweg_add_tensor(NULL, opt, "v", 9, ones, NULL), TALWEG_INVALID, "the limit is 8");
    REFUSED(talweg_add_tensor(NULL, opt, "v", 2, wraps, NULL), TALWEG_NO_MEMORY, "split it");
    REFUSED(talweg_add_tensor(NULL, opt, "v", 1, ones, "g"), TALWEG_INVALID, "talweg_add_group");

    ck_assert_ptr_null(talweg_tensor_at(opt, 1));
    OK(talweg_find_tensor(&found, opt, "w"));
    ck_assert_ptr_eq(found, w);
    OK(talweg_add_tensor(NULL, opt, long_name + 1, TALWEG_MAX_RANK, ones, NULL));
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(values_wait_for_talweg_allocate)
{
    talweg_optimizer *opt = new_optimizer("sgd");
    talweg_tensor *w = add_vector(opt, "w", 1, NULL);
    float value = 1;
    uint64_t steps;
    talweg_view view;
    REFUSED(talweg_write(w, "param", &value, 1), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_read(w, "param", &value, 1), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_get_steps(&steps, w), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_set_steps(w, 1), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_get_view(&view, w, "grad"), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_zero_grad(opt), TALWEG_INVALID, "call talweg_allocate");
    REFUSED(talweg_step(opt), TALWEG_INVALID, "tensor \"w\" is not allocated");
    ck_assert_uint_eq(stats_of(opt).step, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_wrong_count_or_role_moves_nothing)
{
    single model = new_single("adam", FLOATS(1, 2, 3), 3);
    float values[4] = {9, 9, 9, 9};
    REFUSED(talweg_write(model.w, "param", values, 2), TALWEG_INVALID,
            "tensor \"w\": \"param\" has 3 values, but the count is 2");
    REFUSED(talweg_read(model.w, "param", values, sizeof values), TALWEG_INVALID, "count is 16");
    REFUSED(talweg_read(model.w, "m", values, 3), TALWEG_INVALID,
            "(roles: param, grad, exp_avg, exp_avg_sq)");
    REFUSED(talweg_set_steps(model.w, UINT64_MAX), TALWEG_INVALID, "below 2^63");
    ASSERT_SAME_BITS(values, FLOATS(9, 9, 9, 9), 4);
    ASSERT_ROLE(model.w, "param", FLOATS(1, 2, 3), 0);
    ck_assert_uint_eq(steps_of(model.w), 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(state_that_is_read_out_and_written_in_steps_on_alike)
{
    single first = new_single("nadam lr=0.1", FLOATS(1, 2), 2);
    single second = new_single("nadam lr=0.1", NULL, 2);
    step_with(first, FLOATS(1, -3));
    step_with(first, FLOATS(2, 5));
    float values[2];
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(first.w, i)); i++) {
        OK(talweg_read(first.w, role, values, role_size(first.w, role)));
        write_role(second.w, role, values);
    }
    OK(talweg_set_steps(second.w, steps_of(first.w)));
    step_with(first, FLOATS(-1, 1));
    step_with(second, FLOATS(-1, 1));
    OK(talweg_read(first.w, "param", values, 2));
    ASSERT_ROLE(second.w, "param", values, 0);

    talweg_view view;
    REFUSED(talweg_get_view(&view, first.w, "mu_product"), TALWEG_INVALID, "use talweg_read");
    talweg_optimizer_destroy(first.opt);
    talweg_optimizer_destroy(second.opt);
}
END_TEST

START_TEST(an_optimizer_without_tensors_steps_and_does_nothing)
{
    talweg_optimizer *opt = new_optimizer("sgd clip_norm=1");
    OK(talweg_step(opt));
    OK(talweg_allocate(opt));
    OK(talweg_zero_grad(opt));
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    ck_assert_uint_eq(stats_of(opt).step, 2);
    ck_assert_double_eq(stats_of(opt).grad_norm, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tensor_tests(Suite *suite)
{
    TCase *tensors = add_case(suite, "tensors", "small");
    tcase_add_test(tensors, a_tensor_tells_what_it_was_added_as);
    tcase_add_test(tensors, a_refused_tensor_is_not_added);
    tcase_add_test(tensors, values_wait_for_talweg_allocate);
    tcase_add_test(tensors, a_wrong_count_or_role_moves_nothing);
    tcase_add_test(tensors, state_that_is_read_out_and_written_in_steps_on_alike);
    tcase_add_test(tensors, an_optimizer_without_tensors_steps_and_does_nothing);
}
