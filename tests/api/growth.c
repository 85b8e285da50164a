/* An optimizer that gains tensors and roles while it trains. */
#include "parts.h"

START_TEST(tensors_can_join_later_without_disturbing_the_others)
{
    single model = new_single("adam lr=0.25", NULL, 3);
    step_with(model, FLOATS(1, 1, 1));
    const talweg_view before = view_of(model.w, "param");

    OK(talweg_add_group(model.opt, "head", "lr=1"));
    talweg_tensor *late = add_vector(model.opt, "late", 2, "head");
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "\"late\" is not allocated");
    OK(talweg_allocate(model.opt));
    OK(talweg_allocate(model.opt));
    fill_role(late, "grad", -5);
    OK(talweg_step(model.opt));

    ASSERT_ROLE_IS(model.w, "param", -0.5, 1e-6);
    ASSERT_ROLE_IS(late, "param", 1, 1e-6);
    ck_assert_uint_eq(steps_of(model.w), 2);
    ck_assert_uint_eq(steps_of(late), 1);
    ck_assert_ptr_eq(view_of(model.w, "param").buffer, before.buffer);
    ck_assert_uint_eq(view_of(model.w, "param").offset, before.offset);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(an_option_that_needs_state_can_be_switched_on_for_one_group)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1");
    OK(talweg_add_group(opt, "heavy", NULL));
    talweg_tensor *plain = add_vector(opt, "plain", 3, NULL);
    talweg_tensor *heavy = add_vector(opt, "heavy", 3, "heavy");
    OK(talweg_allocate(opt));
    const talweg_view before = view_of(heavy, "param");
    fill_role(plain, "grad", 4);
    fill_role(heavy, "grad", 4);
    OK(talweg_step(opt));

    OK(talweg_set(opt, "heavy", "momentum", 0.5));
    ASSERT_ROLE_IS(heavy, "momentum_buffer", 0, 0);
    ck_assert_ptr_null(talweg_role_at(plain, 2));
    OK(talweg_step(opt));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(plain, "param", -12, 0);
    ASSERT_ROLE_IS(heavy, "param", -(4 + 4 + 6), 0);
    ck_assert_ptr_eq(view_of(heavy, "param").buffer, before.buffer);

    OK(talweg_set(opt, "heavy", "momentum", 0));
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(heavy, "param", -(4 + 4 + 6 + 4), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_norm_can_be_switched_on_and_covers_tensors_that_joined_later)
{
    single model = new_single("sgd lr=1", NULL, 1);
    step_with(model, FLOATS(3));
    OK(talweg_set(model.opt, NULL, "clip_norm", 2.5));
    talweg_tensor *late = add_vector(model.opt, "late", 1, NULL);
    OK(talweg_allocate(model.opt));
    fill_role(late, "grad", 4);
    OK(talweg_step(model.opt));
    ASSERT_ROLE_IS(model.w, "param", -4.5, 1e-6);
    ASSERT_ROLE_IS(late, "param", -2, 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_growth_tests(Suite *suite)
{
    TCase *growth = add_case(suite, "growth", "small");
    tcase_add_test(growth, tensors_can_join_later_without_disturbing_the_others);
    tcase_add_test(growth, an_option_that_needs_state_can_be_switched_on_for_one_group);
    tcase_add_test(growth, a_norm_can_be_switched_on_and_covers_tensors_that_joined_later);
}
