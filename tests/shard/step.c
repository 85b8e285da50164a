/* A sharded step against one process's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "shard/parts.h"

/* With POCL_DEVICES set to two. */
START_TEST(the_ranks_on_a_machine_take_its_devices_in_turn)
{
    cl_platform_id platform;
    cl_device_id ids[2];
    cl_device_id own = talweg_device_id(test_device());
    CL_OK(clGetDeviceInfo(own, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL));
    CL_OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, COUNT(ids), ids, NULL));
    ck_assert_ptr_eq(own, ids[my_rank % 2]);
}
END_TEST

START_TEST(ranks_take_the_step_of_one_process_on_the_whole_batch)
{
    twins pair = new_twins("adamw lr=0.01", "weight_decay=0 lr=0.1");
    ASSERT_TWINS(pair, 0);
    take_steps(&pair, 3);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* As when one machine of a job has a GPU and another has none. */
START_TEST(ranks_may_have_different_kinds_of_device)
{
    char tuning[128];
    snprintf(tuning, sizeof tuning, "%s", talweg_device_tuning(test_device()));
    OK(talweg_device_tune(test_device(), my_rank % 2 ? "gpu" : "cpu"));
    twins pair = new_twins("adamw lr=0.01", "weight_decay=0 lr=0.1");
    take_steps(&pair, 3);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
    OK(talweg_device_tune(test_device(), tuning));
}
END_TEST

START_TEST(batches_need_not_divide_evenly)
{
    twins pair = new_twins("adamw lr=0.01 eps=1", NULL);
    set_samples(&pair, (uint64_t[MAX_RANKS]){43, 42, 42, 7, 100, 1, 3, 9});
    take_steps(&pair, 3);
    ASSERT_TWINS(pair, ROUNDING);
    destroy_twins(pair);
}
END_TEST

START_TEST(the_norm_and_the_loss_scale_are_those_of_the_mean_gradient)
{
    twins pair =
        new_twins("adamw clip_norm=1 loss_scale=dynamic initial_scale=4 growth_interval=2", NULL);
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, ROUNDING);
    ck_assert_double_eq(stats_of(pair.sharded).loss_scale, 8);

    /* Rank 0 holds this tensor, and only the last rank sees the overflow. */
    feed(&pair);
    FOR_BOTH (pair) {
        if (opt == pair.alone || am_last())
            fill_role(tensor_named(opt, "scalar"), "grad", INFINITY);
        OK(talweg_step(opt));
    }
    ck_assert_uint_eq(stats_of(pair.sharded).skipped, 1);
    ck_assert_double_eq(stats_of(pair.sharded).loss_scale, 4);
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, ROUNDING);
    destroy_twins(pair);
}
END_TEST

START_TEST(narrow_formats_round_as_in_one_process)
{
    twins pair = new_twins("adamw lr=0.01 param_dtype=bf16 grad_dtype=bf16 state_dtype=q8",
                           "param_dtype=f32 state_dtype=f32");
    take_steps(&pair, 3);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

START_TEST(a_step_leaves_each_rank_its_own_gradient)
{
    twins pair = new_twins("adamw", NULL);
    take_steps(&pair, 1);
    FOR_BOTH (pair)
        OK(talweg_step(opt));
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

/* Small enough for Oclgrind, with ragged ends in both sizes of element. */
START_TEST(pieces_stay_inside_their_tensors)
{
    twins pair = begin_twins("adamw row_mask=true");
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, SMALL_BUCKETS));
    FOR_BOTH (pair) {
        OK(talweg_add_group(opt, "narrow", "param_dtype=f16"));
        if (opt == pair.sharded)
            OK(talweg_configure(opt, "narrow", "grad_dtype=f16"));
        OK(talweg_add_tensor(NULL, opt, "rows", 2, (size_t[]){19, 7}, NULL));
        add_vector(opt, "short", 3, "narrow");
        add_vector(opt, "halves", 77, "narrow");
        OK(talweg_allocate(opt));
        write_params(opt, opt == pair.alone);
    }
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    destroy_twins(pair);
}
END_TEST

static void check_rule(const talweg_rule *rule, const char *options)
{
    char spec[256];
    snprintf(spec, sizeof spec, "%s %s", rule->name, options);
    const char *other = rule->driver == TALWEG_ORTHOGONAL ? "adamw" : NULL;
    /* Pooled sums go in another order, as those of a global norm do. */
    const double tolerance = rule->driver == TALWEG_POOLED ? ROUNDING : 0;
    twins pair = new_twins(spec, other);
    take_steps(&pair, 2);
    OK(talweg_save(pair.sharded, path_to("rule")));
    talweg_optimizer_destroy(pair.sharded);

    /* Resumed in one process, which joins the others afterwards. */
    pair.sharded = new_optimizer(spec);
    if (other)
        OK(talweg_add_group(pair.sharded, "other", other));
    add_model(pair.sharded, other ? "other" : NULL);
    OK(talweg_allocate(pair.sharded));
    if (my_rank == 0)
        OK(talweg_load(pair.sharded, path_to("rule")));
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, NULL));
    OK(talweg_set_samples(pair.sharded, pair.samples[my_rank]));
    ASSERT_TWINS(pair, tolerance);
    take_steps(&pair, 1);
    FOR_BOTH (pair)
        OK(talweg_load(opt, path_to("rule")));
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, tolerance);
    destroy_twins(pair);
}

/* One bank is shared evenly, and the other by tensor. */
START_TEST(rules_that_need_whole_tensors_are_sharded_by_tensor)
{
    twins pair = new_twins("adafactor", "adamw");
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, 0);
    FOR_BOTH (pair) {
        OK(talweg_configure(opt, NULL, "clip_norm=1"));
        OK(talweg_sit_out(tensor_named(opt, "tall")));
    }
    take_steps(&pair, 2);
    ASSERT_TWINS(pair, ROUNDING);
    destroy_twins(pair);
}
END_TEST

START_TEST(every_rule_works)
{
    check_rule(talweg_rule_at(NULL, _i), "");
}
END_TEST

START_TEST(every_format_works)
{
    static const char *const formats[] = {
        "param_dtype=f16 grad_dtype=f16",
        "param_dtype=f16 master=none state_dtype=bf16",
        "param_dtype=bf16 grad_dtype=bf16 state_dtype=bf16 master=none",
        "state_dtype=q8 lookahead=0.5 ema=0.9",
        "state_dtype=q4",
    };
    for (size_t i = 0; i < COUNT(formats); i++)
        check_rule(talweg_rule_at(NULL, _i), formats[i]);
}
END_TEST

/* In the second run, the vectors have a rule that keeps each on one rank. */
START_TEST(each_tensors_norms_are_those_of_the_whole_mean_gradient)
{
    twins pair = new_twins("sgd lr=1 monitor=true adaptive_clip=1.5", _i ? "lars lr=1" : NULL);
    take_steps(&pair, 1);
    OK(talweg_set_grad_scale(pair.sharded, 0.125)); /* so that the next gradient is clipped */
    OK(talweg_set_grad_scale(pair.alone, 0.125));
    take_steps(&pair, 1);
    ASSERT_TWINS(pair, ROUNDING);
    talweg_tensor_stats actual[7], expected[7];
    OK(talweg_tensor_stats_read(actual, pair.sharded, COUNT(actual)));
    OK(talweg_tensor_stats_read(expected, pair.alone, COUNT(expected)));
    ck_assert_double_lt(expected[0].update_norm, expected[0].grad_norm / 4);
    for (size_t i = 0; i < COUNT(actual); i++) {
        const talweg_tensor_stats a = actual[i], b = expected[i];
        ck_assert_double_le(fabs(a.grad_norm - b.grad_norm), ROUNDING * b.grad_norm);
        ck_assert_double_le(fabs(a.weight_norm - b.weight_norm), ROUNDING * b.weight_norm);
        ck_assert_double_le(fabs(a.update_norm - b.update_norm), ROUNDING * b.update_norm);
    }
    destroy_twins(pair);
}
END_TEST

void add_step_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "step", "basic");
    tcase_add_test(tests, ranks_take_the_step_of_one_process_on_the_whole_batch);
    tcase_add_test(tests, batches_need_not_divide_evenly);
    tcase_add_test(tests, the_norm_and_the_loss_scale_are_those_of_the_mean_gradient);
    tcase_add_test(tests, a_step_leaves_each_rank_its_own_gradient);
    tcase_add_loop_test(add_case(suite, "norms", "slow"),
                        each_tensors_norms_are_those_of_the_whole_mean_gradient, 0, 2);
    tcase_add_test(add_case(suite, "mixed", ""), ranks_may_have_different_kinds_of_device);
    tcase_add_test(add_case(suite, "narrow", ""), narrow_formats_round_as_in_one_process);
    tcase_add_test(add_case(suite, "whole", "slow"),
                   rules_that_need_whole_tensors_are_sharded_by_tensor);
    tcase_add_test(add_case(suite, "devices", "stage"),
                   the_ranks_on_a_machine_take_its_devices_in_turn);
    tcase_add_test(add_case(suite, "ragged", "small large"), pieces_stay_inside_their_tensors);

    TCase *sweep = add_case(suite, "sweep", "large");
    const talweg_rule *rule;
    for (int i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        tcase_add_loop_test(sweep, every_rule_works, i, i + 1);
        if (strcmp(rule->name, "adamw") == 0 || strcmp(rule->name, "lamb") == 0)
            tcase_add_loop_test(sweep, every_format_works, i, i + 1);
    }
}
