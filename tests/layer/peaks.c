/* The memory that the driver holds while tensors move, against sizes worked out by hand. */
#include <stdint.h>
#include <stdlib.h>

#include "layer/layer.h"
#include "rows/table.h"

enum {
    POINTS = 4096,
    LENGTH = 32,
    ROLE = POINTS * LENGTH * sizeof(float),
    ROLES = 4,   /* of Adam, with the gradient */
    SLACK = 8192 /* tables, and a neighbour's padding */
};

typedef struct {
    talweg_optimizer *opt;
    talweg_tensor *points, *camera;
    int32_t rows[2 * POINTS];
    size_t base; /* the bytes that are live besides the points' */
} splats;

static void set_up(splats *model)
{
    model->opt = new_optimizer("adam lr=0.1");
    model->points = add_table(model->opt, "points", POINTS, LENGTH, NULL);
    model->camera = add_vector(model->opt, "camera", 6, NULL);
    OK(talweg_allocate(model->opt));
    fill_role(model->points, "exp_avg_sq", 2);
    fill_role(model->camera, "param", 3);
    for (int32_t i = 0; i < 2 * POINTS; i++)
        model->rows[i] = i < POINTS ? i : TALWEG_NEW_ROW;
    model->base = layer_live_bytes() - ROLES * ROLE;
    layer_take_peak_bytes();
}

START_TEST(a_resize_holds_one_role_twice_and_gives_the_rest_back)
{
    static const size_t counts[] = {POINTS / 4, POINTS, 2 * POINTS};
    splats model;
    set_up(&model);
    OK(talweg_select_rows(&model.points, 1, model.rows, counts[_i], NULL));
    const size_t new_role = counts[_i] * LENGTH * sizeof(float);
    const size_t most = new_role > ROLE ? ROLES * new_role + ROLE : ROLES * ROLE + new_role;
    ck_assert_uint_le(layer_take_peak_bytes() - model.base,
                      most + counts[_i] * sizeof(int32_t) + SLACK);
    ck_assert_uint_le(layer_live_bytes() - model.base, ROLES * new_role + SLACK);
    ASSERT_ROLE_IS(model.camera, "param", 3, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_neighbours_view_keeps_its_buffer_until_it_is_released)
{
    splats model;
    set_up(&model);
    talweg_view before, after;
    OK(talweg_get_view(&before, model.camera, "param"));
    OK(talweg_select_rows(&model.points, 1, model.rows, 1, NULL));
    OK(talweg_get_view(&after, model.camera, "param"));
    ck_assert(after.buffer == before.buffer && after.offset == before.offset);
    ck_assert_uint_le(layer_live_bytes() - model.base, ROLE + SLACK);
    OK(talweg_release_views(model.opt));
    ck_assert_uint_le(layer_live_bytes(), model.base + SLACK);
    ASSERT_ROLE_IS(model.camera, "param", 3, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

/* There is room for all but the last role to cross. */
START_TEST(a_resize_that_does_not_fit_changes_nothing)
{
    splats model;
    set_up(&model);
    layer_limit_bytes(model.base + 2 * ROLES * ROLE + ROLE / 2);
    ck_assert_int_eq(talweg_select_rows(&model.points, 1, model.rows, 2 * POINTS, NULL),
                     TALWEG_NO_MEMORY);
    ck_assert_uint_eq(talweg_tensor_shape(model.points)[0], POINTS);
    ASSERT_ROLE_IS(model.points, "exp_avg_sq", 2, 0);
    ck_assert_uint_le(layer_live_bytes() - model.base, ROLES * ROLE + SLACK);
    layer_limit_bytes(model.base + 2 * ROLES * ROLE + ROLE + ROLE / 2);
    OK(talweg_select_rows(&model.points, 1, model.rows, 2 * POINTS, NULL));
    OK(talweg_step(model.opt));
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_thaw_adds_the_state_alone_and_may_be_taken_back)
{
    talweg_optimizer *opt = new_optimizer("adam lr=0.1");
    const size_t base = layer_live_bytes();
    talweg_tensor *tensors[] = {add_table(opt, "a", POINTS, LENGTH, NULL),
                                add_table(opt, "b", POINTS, LENGTH, NULL),
                                add_table(opt, "c", POINTS, LENGTH, NULL)};
    for (size_t i = 0; i < COUNT(tensors); i++)
        OK(talweg_freeze(tensors[i], true));
    OK(talweg_allocate(opt));
    ck_assert_uint_le(layer_live_bytes() - base, 6 * ROLE + 2 * SLACK);

    layer_limit_bytes(base + 7 * ROLE);
    OK(talweg_freeze(tensors[0], false));
    ck_assert_int_eq(talweg_step(opt), TALWEG_NO_MEMORY);
    OK(talweg_freeze(tensors[0], true));
    OK(talweg_step(opt));

    layer_limit_bytes(base + 10 * ROLE + 4 * SLACK);
    OK(talweg_freeze(tensors[0], false));
    OK(talweg_freeze(tensors[2], false));
    OK(talweg_step(opt));
    OK(talweg_wait(opt));
    layer_take_counts();
    OK(talweg_step(opt));
    const layer_counts steady = layer_take_counts();
    ck_assert(steady.allocations == 0 && steady.compiles == 0 && steady.waits == 0);
    ck_assert_int_eq(steady.launches, 2);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *peaks = add_case(suite, "peaks", "");
    tcase_add_checked_fixture(peaks, layer_install, NULL);
    tcase_add_loop_test(peaks, a_resize_holds_one_role_twice_and_gives_the_rest_back, 0, 3);
    tcase_add_test(peaks, a_neighbours_view_keeps_its_buffer_until_it_is_released);
    tcase_add_test(peaks, a_resize_that_does_not_fit_changes_nothing);
    tcase_add_test(peaks, a_thaw_adds_the_state_alone_and_may_be_taken_back);
}
