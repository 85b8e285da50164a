/* Tensors that have no state: those that are frozen from the start, and buffers. */
#include <string.h>

#include <talweg/host.h>

#include "memory/model.h"

typedef enum {
    NEVER,
    BEFORE_ALLOCATION,
    AFTER_ALLOCATION /* so that they have state */
} freezing;

static void freeze_backbone(talweg_optimizer *opt)
{
    OK(talweg_freeze(tensor_named(opt, "a"), true));
    OK(talweg_freeze(tensor_named(opt, "b"), true));
}

static talweg_optimizer *new_model(const char *spec, freezing when)
{
    talweg_optimizer *opt = new_optimizer(spec);
    add_table(opt, "a", SIDE, SIDE, NULL);
    add_table(opt, "head", SIDE, SIDE, NULL);
    add_table(opt, "b", SIDE, SIDE, NULL);
    if (when == BEFORE_ALLOCATION)
        freeze_backbone(opt);
    OK(talweg_allocate(opt));
    if (when == AFTER_ALLOCATION)
        freeze_backbone(opt);
    for (size_t i = 0; i < 3; i++)
        fill_role(talweg_tensor_at(opt, i), "param", 0.25F * (float)(i + 1));
    return opt;
}

static void thaw(talweg_optimizer *opt, const char *name)
{
    OK(talweg_freeze(tensor_named(opt, name), false));
}

static const char *const specs[] = {
    "adam lr=0.1",
    "nadam lr=0.1 clip_norm=1 ema=0.5 row_mask=true param_dtype=bf16 state_dtype=q8",
    "adagrad initial_accumulator_value=2 zero_grad=true",
    "schedule_free_adamw",
    "adafactor",
    "muon",
    "soap",
};

START_TEST(thawing_in_stages_has_the_bits_of_a_run_that_had_its_state_all_along)
{
    talweg_optimizer *runs[] = {new_model(specs[_i], BEFORE_ALLOCATION),
                                new_model(specs[_i], AFTER_ALLOCATION)};
    for (size_t i = 0; i < COUNT(runs); i++) {
        train(runs[i], 1, 2);
        thaw(runs[i], "b");
        train(runs[i], 3, 4);
        thaw(runs[i], "a");
        train(runs[i], 5, 6);
    }
    ck_assert_uint_eq(steps_of(tensor_named(runs[0], "a")), 2);
    assert_same_run(runs[0], runs[1]);
    talweg_optimizer_destroy(runs[0]);
    talweg_optimizer_destroy(runs[1]);
}
END_TEST

START_TEST(state_is_counted_from_the_thaw_and_views_outlast_it)
{
    talweg_optimizer *opt = new_model("adam lr=0.1", BEFORE_ALLOCATION);
    talweg_tensor *b = tensor_named(opt, "b");
    ck_assert_uint_eq(memory_of(opt, "exp_avg"), FLOAT_ROLE);
    ck_assert_pstr_eq(talweg_role_at(b, 2), NULL);
    talweg_view before, after;
    OK(talweg_get_view(&before, b, "param"));
    thaw(opt, "b");
    ck_assert_str_eq(talweg_role_at(b, 2), "exp_avg");
    ck_assert_uint_eq(memory_of(opt, "exp_avg"), 2 * FLOAT_ROLE);
    ck_assert_uint_eq(memory_of(opt, "param"), 3 * FLOAT_ROLE);
    fill_role(b, "grad", 1);
    OK(talweg_step(opt));
    OK(talweg_get_view(&after, b, "param"));
    ck_assert(after.buffer == before.buffer && after.offset == before.offset);
    ASSERT_ROLE_IS(b, "param", 0.65, 1e-6);

    /* The tensor that is still frozen shares the buffer of the one that shrinks. */
    OK(talweg_select_rows(&b, 1, ROWS(0, 1, 2, 3), 4, NULL));
    ck_assert_uint_eq(memory_of(opt, "param"), 2 * FLOAT_ROLE + FLOAT_ROLE / 2);
    ASSERT_ROLE_IS(tensor_named(opt, "a"), "param", 0.25, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(missing_state_reads_as_it_will_start_and_comes_when_written)
{
    talweg_optimizer *opt =
        new_model("adagrad initial_accumulator_value=2 ema=0.5 zero_grad=true", BEFORE_ALLOCATION);
    talweg_tensor *a = tensor_named(opt, "a");
    OK(talweg_set_steps(a, 7));
    train(opt, 1, 1);
    ASSERT_ROLE_IS(a, "grad", 0, 0);
    ASSERT_ROLE_IS(a, "sum", 2, 0);
    ASSERT_ROLE_IS(a, "average", 0.25, 0);
    OK(talweg_swap_in_average(opt));
    ck_assert_uint_eq(memory_of(opt, "stash"), FLOAT_ROLE);
    REFUSED(talweg_freeze(a, false), TALWEG_INVALID, "swapped in");
    ck_assert(talweg_is_swapped(opt));
    OK(talweg_swap_out_average(opt));
    ck_assert(!talweg_is_swapped(opt));
    ck_assert_uint_eq(memory_of(opt, "sum"), FLOAT_ROLE);

    fill_role(a, "average", 5);
    ck_assert(talweg_is_frozen(a) && steps_of(a) == 7);
    ck_assert_uint_eq(memory_of(opt, "sum"), 2 * FLOAT_ROLE);
    ASSERT_ROLE_IS(a, "average", 5, 0);
    ASSERT_ROLE_IS(a, "sum", 2, 0);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(stored_state_goes_into_a_frozen_tensor_bit_for_bit)
{
    talweg_optimizer *opt = new_model("adam state_dtype=q8", BEFORE_ALLOCATION);
    train(opt, 1, 2);
    uint32_t codes[2][ELEMENTS / 4], side[2][ELEMENTS / 32];
    talweg_stored stored[2];
    thaw(opt, "b");
    OK(talweg_describe_stored(&stored[0], tensor_named(opt, "b"), "exp_avg"));
    ck_assert_str_eq(stored[0].format, "q8");
    for (size_t i = 0; i < 2; i++) {
        stored[i] = stored[0];
        stored[i].codes = codes[i];
        stored[i].side = side[i];
    }
    OK(talweg_read_stored(tensor_named(opt, "head"), "exp_avg", &stored[0]));
    OK(talweg_write_stored(tensor_named(opt, "a"), "exp_avg", &stored[0]));
    OK(talweg_read_stored(tensor_named(opt, "a"), "exp_avg", &stored[1]));
    ck_assert_mem_eq(codes[1], codes[0], sizeof codes[0]);
    ck_assert_mem_eq(side[1], side[0], sizeof side[0]);
    talweg_optimizer_destroy(opt);
}
END_TEST

static const struct {
    freezing saved, resumed;
    bool thaws_before_saving;
    unsigned tensors_with_state; /* after the load */
} resumptions[] = {
    {BEFORE_ALLOCATION, BEFORE_ALLOCATION, false, 1},
    {BEFORE_ALLOCATION, BEFORE_ALLOCATION, true, 2},
    {BEFORE_ALLOCATION, NEVER, false, 3},
    {AFTER_ALLOCATION, BEFORE_ALLOCATION, true, 3},
};

START_TEST(a_run_resumes_whichever_side_has_the_state)
{
    const char *spec = specs[1];
    talweg_optimizer *runs[] = {new_model(spec, resumptions[_i].saved),
                                new_model(spec, resumptions[_i].resumed)};
    train(runs[0], 1, 1);
    if (resumptions[_i].thaws_before_saving)
        thaw(runs[0], "a");
    train(runs[0], 2, 2);
    OK(talweg_save(runs[0], RUN));
    train(runs[1], 8, 8);
    OK(talweg_load(runs[1], RUN));
    ck_assert_uint_eq(memory_of(runs[1], "average"),
                      resumptions[_i].tensors_with_state * FLOAT_ROLE);
    for (size_t i = 0; i < COUNT(runs); i++) {
        train(runs[i], 3, 3);
        thaw(runs[i], "a");
        thaw(runs[i], "b");
        train(runs[i], 4, 5);
    }
    assert_same_run(runs[1], runs[0]);
    talweg_optimizer_destroy(runs[0]);
    talweg_optimizer_destroy(runs[1]);
}
END_TEST

static talweg_optimizer *new_normalised_model(talweg_tensor **mean)
{
    talweg_optimizer *opt = new_optimizer("muon ema=0.5 zero_grad=true clip_norm=1");
    add_table(opt, "w", SIDE, SIDE, NULL);
    OK(talweg_add_buffer(mean, opt, "mean", 1, (size_t[]){ELEMENTS}, NULL));
    OK(talweg_allocate(opt));
    return opt;
}

START_TEST(a_buffer_is_saved_at_its_own_size)
{
    talweg_tensor *mean, *loaded;
    talweg_optimizer *opt = new_normalised_model(&mean), *other = new_normalised_model(&loaded);
    ck_assert_uint_eq(memory_of(opt, "param"), 2 * FLOAT_ROLE);
    ck_assert_uint_eq(memory_of(opt, "grad") + memory_of(opt, "average"), 2 * FLOAT_ROLE);
    REFUSED(talweg_freeze(mean, false), TALWEG_INVALID, "is a buffer");
    REFUSED(talweg_bind(mean, "grad", NULL, 0), TALWEG_INVALID, "(roles: param)");
    fill_role(mean, "param", 3);
    fill_role(tensor_named(opt, "w"), "grad", 1);
    OK(talweg_step(opt));
    OK(talweg_save(opt, RUN));
    const bytes file = read_bytes(RUN);
    uint64_t header;
    memcpy(&header, file.data, sizeof header);
    /* The weights, their momentum and their average, and the buffer. */
    ck_assert_uint_eq(file.size - sizeof header - header, 4 * FLOAT_ROLE);
    OK(talweg_load(other, RUN));
    ASSERT_ROLE_IS(loaded, "param", 3, 0);
    assert_same_run(other, opt);
    free(file.data);
    talweg_optimizer_destroy(opt);
    talweg_optimizer_destroy(other);
}
END_TEST

START_TEST(a_loan_keeps_its_place_while_a_neighbour_is_resized)
{
    talweg_optimizer *opt = new_model("sgd lr=1", NEVER);
    talweg_tensor *a = tensor_named(opt, "a"), *b = tensor_named(opt, "b");
    float param[ELEMENTS] = {4}, grad[ELEMENTS] = {1};
    talweg_loan *loan;
    OK(talweg_lend(&loan, opt, &(talweg_host_tensor){b, param, grad}, 1));
    REFUSED(talweg_select_rows(&b, 1, ROWS(0), 1, NULL), TALWEG_INVALID, "on loan");
    OK(talweg_select_rows(&a, 1, ROWS(0), 1, NULL));
    OK(talweg_step(opt));
    OK(talweg_reclaim(loan));
    ck_assert_float_eq(param[0], 3);
    talweg_optimizer_destroy(opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *small = add_case(suite, "small", "small");
    tcase_add_test(small, state_is_counted_from_the_thaw_and_views_outlast_it);

    TCase *rest = add_folder_case(suite, "rest", "");
    tcase_add_loop_test(rest, thawing_in_stages_has_the_bits_of_a_run_that_had_its_state_all_along,
                        0, COUNT(specs));
    tcase_add_test(rest, missing_state_reads_as_it_will_start_and_comes_when_written);
    tcase_add_loop_test(rest, a_run_resumes_whichever_side_has_the_state, 0, COUNT(resumptions));
    tcase_add_test(rest, stored_state_goes_into_a_frozen_tensor_bit_for_bit);
    tcase_add_test(rest, a_buffer_is_saved_at_its_own_size);
    tcase_add_test(rest, a_loan_keeps_its_place_while_a_neighbour_is_resized);
}
