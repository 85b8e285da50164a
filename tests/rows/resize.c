#include <stdlib.h>

#include "rows/table.h"

enum {
    OLD_ROWS = 7,
    LENGTH = 3,
    MOST_ROLES = 16
};

static const char *const specs[] = {
    "adam lr=0.1",
    "nadam lr=0.1 lookahead=1 ema=0.9 row_mask=true param_dtype=bf16 state_dtype=q8",
};

START_TEST(kept_and_cloned_rows_bring_every_role_along)
{
    const single model = new_table(specs[_i], OLD_ROWS, LENGTH);
    float gradient[OLD_ROWS * LENGTH];
    for (size_t i = 0; i < COUNT(gradient); i++)
        gradient[i] = (float)i - 9.5F;
    write_role(model.w, "param", gradient);
    step_with(model, gradient);
    float *before[MOST_ROLES] = {0};
    for (size_t role = 0; talweg_role_at(model.w, role); role++)
        before[role] = read_role(model.w, talweg_role_at(model.w, role));

    static const int32_t rows[] = {6, 0, 0, 3, 5, 6, 2, 2, 0};
    OK(talweg_select_rows(&model.w, 1, rows, COUNT(rows), NULL));
    ck_assert_uint_eq(talweg_tensor_shape(model.w)[0], COUNT(rows));
    ck_assert_uint_eq(steps_of(model.w), 1);
    for (size_t role = 0; talweg_role_at(model.w, role); role++) {
        const size_t length = role_size(model.w, talweg_role_at(model.w, role)) / COUNT(rows);
        float *after = read_role(model.w, talweg_role_at(model.w, role));
        for (size_t row = 0; row < COUNT(rows); row++)
            ASSERT_SAME_BITS(after + row * length, before[role] + rows[row] * length, length);
        if (length == 0) /* a scalar */
            ASSERT_SAME_BITS(after, before[role], 1);
        free(after);
        free(before[role]);
    }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(new_rows_start_from_their_values_with_fresh_state)
{
    const single model = new_table(
        "adagrad lr=1 initial_accumulator_value=9 lookahead=1 ema=0.5 row_mask=true", 1, 1);
    step_with(model, FLOATS(4));
    OK(talweg_select_rows(&model.w, 1, ROWS(TALWEG_NEW_ROW, 0, TALWEG_NEW_ROW), 3,
                          (const float *const[]){FLOATS(10, 20)}));
    ASSERT_ROLE(model.w, "sum", FLOATS(9, 25, 9), 0);
    ASSERT_ROLE(model.w, "param", FLOATS(10, -1.6F, 20), 1e-6);
    ASSERT_ROLE(model.w, "average", FLOATS(10, -0.8F, 20), 1e-6);
    step_with(model, FLOATS(4, 0, -4));
    ASSERT_ROLE(model.w, "iterate", FLOATS(9.2F, -0.8F, 20.8F), 2e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(other_tensors_keep_their_views_and_memory_comes_back)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 clip_norm=100");
    talweg_tensor *points[] = {add_table(opt, "position", 1000, 3, NULL),
                               add_table(opt, "opacity", 1000, 1, NULL)};
    talweg_tensor *camera = add_vector(opt, "camera", 1, NULL);
    OK(talweg_allocate(opt));
    fill_role(points[0], "grad", 5);
    talweg_view before, after;
    OK(talweg_get_view(&before, camera, "param"));
    uint64_t bytes[3];
    for (size_t round = 0; round < COUNT(bytes); round++) {
        OK(talweg_select_rows(points, COUNT(points), ROWS(0), 1, NULL));
        OK(talweg_memory(&bytes[round], opt, NULL));
    }
    ck_assert_uint_eq(bytes[2], bytes[0]);
    OK(talweg_get_view(&after, camera, "param"));
    ck_assert(after.buffer == before.buffer && after.offset == before.offset);

    write_role(camera, "grad", FLOATS(5));
    OK(talweg_step(opt));
    ck_assert_double_eq_tol(stats_of(opt).grad_norm, 10, 1e-5);
    ASSERT_ROLE_IS(points[0], "param", -5, 0);
    ASSERT_ROLE_IS(camera, "param", -5, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

static const char *const crowded_specs[] = {
    "nadam lr=0.1 ema=0.9 param_dtype=bf16 state_dtype=q8",
    "adam lr=0.1 state_dtype=q4",
    "adafactor",
    "muon",
};

/* The two neighbours come after the tensor that is resized, so their places change. */
START_TEST(a_resize_leaves_the_neighbours_run_as_it_was)
{
    float *results[2];
    for (size_t resizes = 0; resizes < 2; resizes++) {
        talweg_optimizer *opt = new_optimizer(crowded_specs[_i]);
        talweg_tensor *points = add_table(opt, "points", 40, 3, NULL);
        add_table(opt, "between", 5, 5, NULL);
        const single last = {opt, add_table(opt, "last", 9, 7, NULL)};
        OK(talweg_allocate(opt));
        uint64_t seed = 1;
        for (int step = 0; step < 4; step++) {
            float *gradient = random_floats(&seed, 63);
            write_role(last.w, "grad", gradient);
            if (resizes && step == 2)
                OK(talweg_select_rows(&points, 1, ROWS(3, 1), 2, NULL));
            OK(talweg_step(opt));
            free(gradient);
        }
        results[resizes] = read_role(last.w, "param");
        talweg_optimizer_destroy(opt);
    }
    ck_assert(results[0][0] != 0);
    ASSERT_SAME_BITS(results[1], results[0], 63);
    free(results[0]);
    free(results[1]);
}
END_TEST

START_TEST(a_sparse_neighbour_keeps_its_gradient)
{
    talweg_optimizer *opt = new_optimizer("sgd lr=1 sparse=true");
    talweg_tensor *first = add_table(opt, "first", 40, 1, NULL);
    talweg_tensor *second = add_table(opt, "second", 3, 1, NULL);
    OK(talweg_allocate(opt));
    cl_mem rows = new_buffer(ROWS(2, 0, 2), 12), values = new_buffer(FLOATS(1, 2, 4), 12);
    OK(talweg_set_rows(second, (talweg_view){rows}, (talweg_view){values}, 3));
    OK(talweg_select_rows(&first, 1, ROWS(0), 1, NULL));
    OK(talweg_step(opt));
    ASSERT_ROLE(second, "param", FLOATS(-2, 0, -5), 0);
    talweg_optimizer_destroy(opt);
    clReleaseMemObject(rows);
    clReleaseMemObject(values);
}
END_TEST

START_TEST(a_fresh_clone_has_the_weights_and_nothing_else)
{
    const single model = new_table("adagrad lr=1 initial_accumulator_value=9 ema=0.5 "
                                   "ema_correction=false param_dtype=bf16 state_dtype=q8",
                                   2, 1);
    write_role(model.w, "param", FLOATS(0, 1.0001F));
    write_role(model.w, "sum", FLOATS(16, 16));
    write_role(model.w, "average", FLOATS(7, 7));
    write_role(model.w, "grad", FLOATS(3, 3));
    OK(talweg_select_rows(&model.w, 1, ROWS(TALWEG_FRESH_CLONE(1), 1, TALWEG_NEW_ROW), 3,
                          (const float *const[]){FLOATS(2.0001F)}));
    ASSERT_ROLE(model.w, "master", FLOATS(1.0001F, 1.0001F, 2.0001F), 0);
    ASSERT_ROLE(model.w, "sum", FLOATS(9, 16, 9), 0);
    ASSERT_ROLE(model.w, "average", FLOATS(1.0001F, 7, 2.0001F), 0);
    ASSERT_ROLE(model.w, "grad", FLOATS(0, 3, 0), 0);
    REFUSED(talweg_select_rows(&model.w, 1, ROWS(TALWEG_FRESH_CLONE(3)), 1, NULL), TALWEG_INVALID,
            "has 3 rows");
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(rows_and_values_may_be_on_the_device)
{
    const single model = new_table("sgd lr=1 momentum=0.5", 2, 2);
    step_with(model, FLOATS(1, 2, 3, 4));
    const int32_t list[] = {99, TALWEG_NEW_ROW, 1, TALWEG_FRESH_CLONE(0), TALWEG_NEW_ROW};
    cl_mem rows = clCreateBuffer(talweg_device_context(test_device()),
                                 CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS, sizeof list,
                                 (void *)list, NULL);
    cl_mem values = new_buffer(FLOATS(0, 10, 20, 30, 40), 5 * sizeof(float));
    REFUSED(talweg_select_rows_on_device(&model.w, 1, (talweg_view){rows}, 4, NULL), TALWEG_INVALID,
            "rows[0] is 99");
    REFUSED(talweg_select_rows_on_device(&model.w, 1, (talweg_view){rows, 2}, 4, NULL),
            TALWEG_INVALID, "rows: the buffer is too short");
    REFUSED(talweg_select_rows_on_device(&model.w, 1, (talweg_view){rows, 1}, 4,
                                         &(talweg_view){values, 2}),
            TALWEG_INVALID, "new values of tensor \"w\"");
    OK(talweg_select_rows_on_device(&model.w, 1, (talweg_view){rows, 1}, 4,
                                    &(talweg_view){values, 1}));
    ASSERT_ROLE(model.w, "param", FLOATS(10, 20, -3, -4, -1, -2, 30, 40), 0);
    ASSERT_ROLE(model.w, "momentum_buffer", FLOATS(0, 0, 3, 4, 0, 0, 0, 0), 0);
    talweg_optimizer_destroy(model.opt);
    clReleaseMemObject(rows);
    clReleaseMemObject(values);
}
END_TEST

START_TEST(a_tensor_can_lose_every_row_and_grow_again)
{
    const single model = new_table("adam lr=0.1", 2, 1);
    OK(talweg_select_rows(&model.w, 1, NULL, 0, NULL));
    OK(talweg_select_rows(&model.w, 1, ROWS(TALWEG_NEW_ROW), 1, NULL));
    step_with(model, FLOATS(1));
    ASSERT_ROLE(model.w, "param", FLOATS(-0.1F), 1e-7);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_bound_tensor_keeps_its_state_and_waits_for_a_new_buffer)
{
    single model = {new_optimizer("sgd lr=1 momentum=0.5")};
    model.w = add_table(model.opt, "w", 2, 1, NULL);
    cl_mem old = new_buffer(FLOATS(0, 0), 2 * sizeof(float)),
           pruned = new_buffer(FLOATS(7), sizeof(float));
    OK(talweg_bind(model.w, "param", old, 0));
    OK(talweg_allocate(model.opt));
    step_with(model, FLOATS(2, 4));
    OK(talweg_select_rows(&model.w, 1, ROWS(1), 1, NULL));
    REFUSED(talweg_step(model.opt), TALWEG_INVALID, "no buffer for \"param\"");
    OK(talweg_bind(model.w, "param", pruned, 0));
    step_with(model, FLOATS(0));
    ASSERT_ROLE(model.w, "param", FLOATS(5), 0);
    talweg_optimizer_destroy(model.opt);
    clReleaseMemObject(old);
    clReleaseMemObject(pruned);
}
END_TEST

START_TEST(a_refused_selection_changes_nothing)
{
    talweg_optimizer *opt = new_optimizer("adam lr=0.1");
    talweg_tensor *tensors[] = {add_table(opt, "a", 2, 1, NULL), add_table(opt, "b", 3, 1, NULL)};
    OK(talweg_allocate(opt));
    write_role(tensors[0], "param", FLOATS(1, 2));
    REFUSED(talweg_select_rows(tensors, 1, ROWS(0, 2), 2, NULL), TALWEG_INVALID, "rows[1] is 2");
    REFUSED(talweg_select_rows(tensors, 1, ROWS(-4), 1, NULL), TALWEG_INVALID, "rows[0] is -4");
    REFUSED(talweg_select_rows(tensors, 2, ROWS(0), 1, NULL), TALWEG_INVALID, "equally many");
    tensors[1] = tensors[0];
    REFUSED(talweg_select_rows(tensors, 2, ROWS(0), 1, NULL), TALWEG_INVALID, "twice");
    ck_assert_uint_eq(role_size(tensors[0], "param"), 2);
    ASSERT_ROLE(tensors[0], "param", FLOATS(1, 2), 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_loop_test(small, kept_and_cloned_rows_bring_every_role_along, 0, COUNT(specs));
    tcase_add_test(small, a_fresh_clone_has_the_weights_and_nothing_else);
    tcase_add_test(small, a_tensor_can_lose_every_row_and_grow_again);
    tcase_add_test(small, a_refused_selection_changes_nothing);

    TCase *rest = add_case(suite, "rest", "");
    tcase_add_test(rest, new_rows_start_from_their_values_with_fresh_state);
    tcase_add_test(rest, other_tensors_keep_their_views_and_memory_comes_back);
    tcase_add_loop_test(rest, a_resize_leaves_the_neighbours_run_as_it_was, 0,
                        COUNT(crowded_specs));
    tcase_add_test(rest, rows_and_values_may_be_on_the_device);
    tcase_add_test(rest, a_sparse_neighbour_keeps_its_gradient);
    tcase_add_test(rest, a_bound_tensor_keeps_its_state_and_waits_for_a_new_buffer);
}
