/* The rest of what an optimizer does, once it is sharded. */
#include <math.h>
#include <stdlib.h>

#include <talweg/host.h>

#include "shard/parts.h"
#include "shard/spy.h"

#define NARROW "adamw lr=0.01 param_dtype=bf16 grad_dtype=bf16 state_dtype=q8"

/* The mean that is left if only the last rank has a gradient for the tensor's elements from
 * `first`, and the others count as 0. */
static void expect_only_the_last(twins *pair, const char *name, size_t first)
{
    talweg_tensor *tensor = tensor_named(pair->alone, name);
    float *mean = read_role(tensor, "grad");
    for (size_t i = first, count = role_size(tensor, "grad"); i < count; i++)
        mean[i] = gradient_at(pair, rank_count - 1, tensor, i) * pair->samples[rank_count - 1] / 32;
    write_role(tensor, "grad", mean);
    free(mean);
}

START_TEST(a_rank_without_samples_is_left_out)
{
    twins pair = new_twins("adamw", NULL);
    set_samples(&pair, (uint64_t[MAX_RANKS]){0, 4});
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    set_samples(&pair, (uint64_t[MAX_RANKS]){0});
    REFUSED(talweg_step(pair.sharded), TALWEG_INVALID, "no rank has any samples");
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(resting_tensors_stay_home)
{
    twins pair = new_twins("adamw", NULL);
    FOR_BOTH (pair) {
        OK(talweg_freeze(tensor_named(opt, "big"), true));
        OK(talweg_sit_out(tensor_named(opt, "wide")));
    }
    spy_take_traffic();
    take_steps(&pair, 1);
    ck_assert_uint_lt(spy_take_traffic().reduced, 5000 * sizeof(float));
    take_steps(&pair, 1);
    FOR_BOTH (pair)
        OK(talweg_freeze(tensor_named(opt, "big"), false));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    ck_assert_uint_eq(steps_of(tensor_named(pair.sharded, "wide")), 2);
    destroy_twins(pair);
}
END_TEST

static const char *const thawed_specs[] = {"adamw ema=0.5 zero_grad=true", "lamb ema=0.5"};

START_TEST(state_comes_with_a_thaw_and_goes_when_it_is_freed)
{
    twins pair = begin_twins(thawed_specs[_i]);
    if (_i == 0)
        OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, SMALL_BUCKETS));
    FOR_BOTH (pair) {
        OK(talweg_add_group(opt, "vectors", NULL));
        add_model(opt, "vectors");
        OK(talweg_freeze(tensor_named(opt, "big"), true));
        OK(talweg_freeze(tensor_named(opt, "wide"), true));
        OK(talweg_freeze(tensor_named(opt, "tall"), true));
        OK(talweg_allocate(opt));
        write_params(opt, opt == pair.alone);
        OK(talweg_freeze(tensor_named(opt, "tall"), false));
    }
    if (_i == 1) /* when two banks share their parameters' buffer */
        OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, SMALL_BUCKETS));
    uint64_t bytes[3];
    for (size_t stage = 0; stage < COUNT(bytes); stage++) {
        take_steps(&pair, 2);
        ASSERT_TWINS(pair, _i ? ROUNDING : 0);
        OK(talweg_memory(&bytes[stage], pair.sharded, "average"));
        FOR_BOTH (pair) {
            OK(talweg_freeze(tensor_named(opt, "big"), false));
            if (stage == 1) {
                OK(talweg_configure(opt, "default", "ema=off"));
                OK(talweg_free_role(opt, "default", "average"));
            }
        }
    }
    ck_assert(bytes[1] > bytes[0] && bytes[2] < bytes[1]);
    ck_assert_uint_eq(steps_of(tensor_named(pair.sharded, "big")), 4);
    destroy_twins(pair);
}
END_TEST

START_TEST(a_tensor_steps_if_any_rank_has_a_gradient_for_it)
{
    twins pair = new_twins("adamw", NULL);
    feed(&pair);
    if (!am_last()) {
        OK(talweg_sit_out(tensor_named(pair.sharded, "wide")));
        fill_role(tensor_named(pair.sharded, "wide"), "grad", NAN);
    }
    expect_only_the_last(&pair, "wide", 0);
    FOR_BOTH (pair)
        OK(talweg_step(opt));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* Rows 0 to 2 are live everywhere, the other odd ones on the last rank, and the rest nowhere. */
START_TEST(a_row_steps_if_any_rank_lets_it_through)
{
    twins pair = new_twins("adamw row_mask=true", NULL);
    feed(&pair);
    const size_t length = 5471;
    FOR_BOTH (pair) {
        talweg_tensor *wide = tensor_named(opt, "wide");
        float mask[9], *grad = read_role(wide, "grad");
        for (size_t row = 0; row < COUNT(mask); row++)
            mask[row] = row < 3 || (row % 2 && (opt == pair.alone || am_last()));
        for (size_t i = 0; i < COUNT(mask) * length; i++)
            grad[i] = mask[i / length] ? grad[i] : NAN;
        write_role(wide, "row_mask", mask);
        write_role(wide, "grad", grad);
        free(grad);
    }
    expect_only_the_last(&pair, "wide", 3 * length);
    FOR_BOTH (pair)
        OK(talweg_step(opt));
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(zeroing_clears_a_ranks_whole_gradient)
{
    twins pair = new_twins("adamw", "zero_grad=true");
    take_steps(&pair, 1);
    talweg_tensor *big = tensor_named(pair.sharded, "big");
    ASSERT_ROLE_IS(tensor_named(pair.sharded, "bias"), "grad", 0, 0);
    ck_assert_float_eq(read_first(big, "grad"), gradient_at(&pair, my_rank, big, 0));
    if (am_last()) {
        OK(talweg_zero_grad(pair.sharded));
        ASSERT_ROLE_IS(big, "grad", 0, 0);
    }
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(every_rank_hears_of_elements_held_back)
{
    twins pair = new_twins("adamw", NULL);
    for (int step = 0; step < 2; step++) {
        feed(&pair);
        FOR_BOTH (pair) {
            if (opt == pair.alone || am_last())
                fill_role(tensor_named(opt, "bias"), "grad", NAN);
            OK(talweg_step(opt));
        }
    }
    REFUSED(talweg_wait(pair.sharded), TALWEG_NONFINITE, "74 elements");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "\"bias\""));
    take_steps(&pair, 1);
    OK(talweg_wait(pair.sharded));
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

static void assert_params_alike(twins pair, double tolerance)
{
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(pair.sharded, i)); i++) {
        float *expected = read_role(talweg_tensor_at(pair.alone, i), "param");
        ASSERT_ROLE(tensor, "param", expected, tolerance);
        free(expected);
    }
}

START_TEST(averages_are_swapped_in_on_every_rank)
{
    twins pair = new_twins("adamw lr=0.1", NULL);
    take_steps(&pair, 1);
    FOR_BOTH (pair)
        OK(talweg_configure(opt, NULL, "ema=0.5 lookahead=0.5"));
    take_steps(&pair, 2);
    FOR_BOTH (pair)
        OK(talweg_swap_in_average(opt));
    assert_params_alike(pair, 0);
    REFUSED(talweg_step(pair.sharded), TALWEG_INVALID, "swapped in");
    FOR_BOTH (pair)
        OK(talweg_swap_out_average(opt));
    ASSERT_TWINS(pair, 0);
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(an_ascent_follows_the_mean_gradient_and_is_undone)
{
    twins pair = new_twins("adamw", NULL);
    feed(&pair);
    FOR_BOTH (pair)
        OK(talweg_ascend(opt, 50));
    assert_params_alike(pair, ROUNDING);
    FOR_BOTH (pair)
        OK(talweg_sit_out(tensor_named(opt, "wide")));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(writes_take_the_values_of_rank_0)
{
    twins pair = new_twins(NARROW, "param_dtype=f32 state_dtype=f32");
    FOR_BOTH (pair) {
        const int rank = opt == pair.alone ? 0 : my_rank;
        talweg_tensor *big = tensor_named(opt, "big");
        uint64_t seed = 7 + rank;
        const size_t count = role_size(big, "exp_avg");
        float *values = random_floats(&seed, count);
        OK(talweg_write(big, "exp_avg", rank == 0 ? values : NULL, count));
        /* A tie, which bf16 rounds one way with a master and the other way without. */
        fill_role(tensor_named(opt, "wide"), "master", 1.00390625F + rank);
        OK(talweg_set_steps(big, 5 + rank));
        OK(talweg_stats_write(opt, &(talweg_stats){.step = 5 + rank}));
        free(values);
    }
    ASSERT_TWINS(pair, 0);
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

static void overwrite_view(talweg_tensor *tensor, float value)
{
    talweg_view view;
    OK(talweg_get_view(&view, tensor, "param"));
    fill_view(view, value, role_size(tensor, "param"));
}

START_TEST(parameters_filled_through_views_become_those_of_rank_0)
{
    twins pair = new_twins("adamw", NULL);
    FOR_BOTH (pair)
        overwrite_view(tensor_named(opt, "big"), opt == pair.alone ? 1 : 1 + my_rank);
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, 0);

    FOR_BOTH (pair) {
        overwrite_view(tensor_named(opt, "big"), opt == pair.alone ? 2 : 2 + my_rank);
        OK(talweg_broadcast_params(opt));
    }
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* A rank's share of the small ones may be empty, so the ranks fill their spare room differently. */
START_TEST(more_tensors_can_be_allocated_later)
{
    twins pair = new_twins("adamw", NULL);
    static const size_t sizes[] = {70001, 20, 40, 5, 33, 4000, 1};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        take_steps(&pair, 1);
        FOR_BOTH (pair) {
            add_vector(opt, (char[]){(char)('a' + i), 0}, sizes[i], NULL);
            OK(talweg_allocate(opt));
        }
    }
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(tensors_can_be_removed_reset_and_reformatted)
{
    twins pair = new_twins("adamw", NULL);
    static const char *const path[] = {"param_dtype=bf16", "param_dtype=f16", "param_dtype=f32"};
    take_steps(&pair, 1);
    FOR_BOTH (pair) {
        OK(talweg_remove_tensors((talweg_tensor *[]){tensor_named(opt, "tall")}, 1));
        OK(talweg_reset_tensor(tensor_named(opt, "wide")));
    }
    for (size_t i = 0; i < COUNT(path); i++) {
        FOR_BOTH (pair) {
            OK(talweg_reformat(tensor_named(opt, "big"), path[i]));
            OK(talweg_reformat(tensor_named(opt, "small"), path[i]));
            add_vector(opt, path[i], 1001, NULL);
            OK(talweg_allocate(opt));
        }
        take_steps(&pair, 1);
        ASSERT_TWINS(pair, 0);
    }
    destroy_twins(pair);
}
END_TEST

START_TEST(a_run_can_join_late_and_keeps_its_views)
{
    twins pair = begin_twins(NARROW);
    FOR_BOTH (pair) {
        add_model(opt, NULL);
        OK(talweg_allocate(opt));
        write_params(opt, opt == pair.alone);
        if (opt == pair.alone || my_rank == 0) {
            fill_role(tensor_named(opt, "big"), "grad", 0.5F);
            OK(talweg_step(opt));
        }
    }
    talweg_view before[2], after[2];
    OK(talweg_get_view(&before[0], tensor_named(pair.sharded, "big"), "param"));
    OK(talweg_get_view(&before[1], tensor_named(pair.sharded, "big"), "grad"));
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, NULL));
    OK(talweg_get_view(&after[0], tensor_named(pair.sharded, "big"), "param"));
    OK(talweg_get_view(&after[1], tensor_named(pair.sharded, "big"), "grad"));
    ck_assert_mem_eq(before, after, sizeof before);
    ASSERT_TWINS(pair, 0);
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

enum {
    BOUND_TENSORS = 35, /* more than one launch takes */
    BOUND_COUNT = 3001,
    PITCH = BOUND_COUNT + 1, /* a sentinel stands before each */
    BOUND_FLOATS = BOUND_TENSORS * PITCH + 1
};

static cl_mem add_bound_tensors(talweg_optimizer *opt, int rank)
{
    uint64_t seed = rank;
    float *start = random_floats(&seed, BOUND_FLOATS);
    for (size_t i = 0; i <= BOUND_TENSORS; i++)
        start[i * PITCH] = (float)my_rank;
    cl_mem params = new_buffer(start, BOUND_FLOATS * sizeof *start);
    cl_mem grads = new_buffer(start, BOUND_FLOATS * sizeof *start);
    for (size_t i = 0; i < BOUND_TENSORS; i++) {
        talweg_tensor *tensor =
            add_vector(opt, (char[]){'w', (char)('0' + i), 0}, BOUND_COUNT, NULL);
        OK(talweg_bind(tensor, "param", params, i * PITCH + 1));
        OK(talweg_bind(tensor, "grad", grads, i * PITCH + 1));
    }
    clReleaseMemObject(grads);
    free(start);
    OK(talweg_allocate(opt));
    return params;
}

START_TEST(bound_buffers_start_from_rank_0_and_are_not_overrun)
{
    twins pair = begin_twins("adamw");
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, SMALL_BUCKETS));
    cl_mem buffers[] = {add_bound_tensors(pair.sharded, my_rank), add_bound_tensors(pair.alone, 0)};
    ASSERT_TWINS(pair, 0);
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    /* Destroying puts the real parameters back. */
    FOR_BOTH (pair)
        OK(talweg_ascend(opt, 10));
    destroy_twins(pair);
    static float params[2][BOUND_FLOATS];
    for (size_t i = 0; i < COUNT(buffers); i++) {
        read_buffer(params[i], buffers[i], sizeof params[i]);
        clReleaseMemObject(buffers[i]);
    }
    ASSERT_SAME_BITS(params[0], params[1], BOUND_FLOATS);
}
END_TEST

START_TEST(host_memory_can_be_lent)
{
    talweg_optimizer *opt = new_optimizer("adamw weight_decay=0 lr=0.25");
    OK(talweg_mpi_join(opt, MPI_COMM_WORLD, NULL));
    float params[100], grad[COUNT(params)];
    talweg_tensor *w = add_vector(opt, "w", COUNT(params), NULL);
    OK(talweg_bind(w, "param", NULL, 0));
    OK(talweg_bind(w, "grad", NULL, 0));
    OK(talweg_allocate(opt));
    for (size_t i = 0; i < COUNT(params); i++) {
        params[i] = (float)(1 + my_rank);
        grad[i] = 1;
    }
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, &(talweg_host_tensor){w, params, am_last() ? grad : NULL}, 1));
    OK(talweg_step(opt));
    OK(talweg_reclaim(loan));
    /* Adam's first step is the rate. */
    for (size_t i = 0; i < COUNT(params); i++)
        ck_assert_float_eq_tol(params[i], 0.75F, 1e-6F);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_communicator_can_be_part_of_the_job_and_be_freed)
{
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, my_rank < 2, 0, &part);
    talweg_optimizer *opt = new_optimizer("adamw lr=0 beta1=0");
    OK(talweg_mpi_join(opt, part, NULL));
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(part, &handler);
    ck_assert(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&part);

    talweg_tensor *w = add_vector(opt, "w", 100, NULL);
    OK(talweg_allocate(opt));
    fill_role(w, "grad", my_rank < 2 ? (float)my_rank : 9);
    OK(talweg_step(opt));
    ASSERT_ROLE_IS(w, "exp_avg", my_rank < 2 ? 0.5 : 9, 1e-6);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_feature_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "features", "");
    tcase_add_test(tests, a_rank_without_samples_is_left_out);
    tcase_add_test(tests, resting_tensors_stay_home);
    tcase_add_loop_test(tests, state_comes_with_a_thaw_and_goes_when_it_is_freed, 0,
                        COUNT(thawed_specs));
    tcase_add_test(tests, a_tensor_steps_if_any_rank_has_a_gradient_for_it);
    tcase_add_test(tests, zeroing_clears_a_ranks_whole_gradient);
    tcase_add_test(tests, every_rank_hears_of_elements_held_back);
    tcase_add_test(tests, writes_take_the_values_of_rank_0);
    tcase_add_test(tests, parameters_filled_through_views_become_those_of_rank_0);
    tcase_add_test(tests, more_tensors_can_be_allocated_later);
    tcase_add_test(tests, a_run_can_join_late_and_keeps_its_views);
    tcase_add_test(tests, a_communicator_can_be_part_of_the_job_and_be_freed);

    /* Each of these compiles kernels of its own. */
    tests = add_case(suite, "more features", "slow");
    tcase_add_test(tests, tensors_can_be_removed_reset_and_reformatted);
    tcase_add_test(tests, a_row_steps_if_any_rank_lets_it_through);
    tcase_add_test(tests, averages_are_swapped_in_on_every_rank);
    tcase_add_test(tests, an_ascent_follows_the_mean_gradient_and_is_undone);
    tcase_add_test(tests, bound_buffers_start_from_rank_0_and_are_not_overrun);
    tcase_add_test(tests, host_memory_can_be_lent);
}
