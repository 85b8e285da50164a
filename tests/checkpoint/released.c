/* The files in released/ were saved after three steps, by Talweg 0.1.0 or by the release that names
 * their folder. Their entries hold roles as that release had them three steps later. Never write
 * them again. */
#include <stdio.h>

#include "checkpoint/runs.h"

enum {
    SIDE = 4,
    SIZE = SIDE * SIDE
};

static const struct {
    const char *name, *spec, *group;
    float gradient;
} runs[] = {
    /* These gradients are small enough for the former eps1 and eps to matter. */
    {"adafactor", "adafactor lr=0.1", NULL, 1e-9F},
    {"muon", "muon lr=0.1", NULL, 1e-9F},
    {"muon_group", "adamw lr=0.01", "muon lr=0.1", 1e-9F},
    {"coupled", "adamw weight_decay=0.1", "sgd lr=0.1 momentum=0.9", 1},
    {"nag", "nag lr=0.1 ema=0.9", NULL, 1},
    {"nag_bf16", "nag lr=0.1 param_dtype=bf16", NULL, 1},
    {"schedule_free", "schedule_free_adamw lr=0.1", NULL, 1},
    /* It had clip_value=0 and clip_norm=0, which a spec can no longer give. */
    {"zero_limits", "sgd", NULL, 1},
    {"0.2.0/schedule_free", "schedule_free_adamw lr=0.1", NULL, 1},
    {"0.2.0/prodigy", "prodigy d0=0.05", NULL, 1},
    {"0.2.0/random_rounding",
     "sgd lr=0.125 momentum=0.5 state_dtype=q8 param_dtype=bf16 master=none", NULL, 1},
    /* These two set lr to 0.05 after their first step. */
    {"0.2.0/adafactor", "adafactor lr=0.1", NULL, 1e-9F},
    {"0.2.0/muon_group", "adamw lr=0.01 weight_decay=0.05", "muon lr=0.1", 1e-9F},
    {"0.3.0/soap", "soap lr=0.01", NULL, 1},
    {"0.3.0/adaptive_clip", "sgd lr=0.1 momentum=0.9 adaptive_clip=1.01 ema=0.9", NULL, 1},
    {"0.3.0/schedule_free", "schedule_free_adamw lr=0.1", NULL, 1},
    {"0.3.0/prodigy", "prodigy d0=0.05", NULL, 1},
    {"0.3.0/nag", "nag lr=0.1", NULL, 1},
};

static single new_run(const char *spec, const char *group)
{
    single run = {new_optimizer(spec)};
    if (group)
        OK(talweg_add_group(run.opt, "own", group));
    OK(talweg_add_tensor(&run.w, run.opt, "w", 2, (const size_t[]){SIDE, SIDE},
                         group ? "own" : NULL));
    OK(talweg_allocate(run.opt));
    return run;
}

static talweg_checkpoint *open_released(const char *name)
{
    char path[4096];
    snprintf(path, sizeof path, TESTS_DIR "/checkpoint/released/%s.safetensors", name);
    return open_checkpoint(path);
}

static void take_step(single run, int step, float size)
{
    float grad[SIZE];
    for (int i = 0; i < SIZE; i++)
        grad[i] = size * (float)((i * i + 3 * step) % 11 - 5);
    step_with(run, grad);
}

static void assert_ends_as_recorded(single run, const talweg_checkpoint *file)
{
    ck_assert_ptr_nonnull(talweg_checkpoint_entry_at(file, 0));
    const char *role;
    for (size_t i = 0; (role = talweg_checkpoint_entry_at(file, i)); i++) {
        float expected[SIZE];
        OK(talweg_checkpoint_read_entry(file, role, expected, sizeof expected));
        ASSERT_ROLE(run.w, role, expected, 1e-5);
    }
}

START_TEST(the_same_program_goes_on_as_that_release_did_even_after_another_save)
{
    talweg_checkpoint *file = open_released(runs[_i].name);
    const single first = new_run(runs[_i].spec, runs[_i].group);
    OK(talweg_load_from(first.opt, file));
    take_step(first, 4, runs[_i].gradient);
    OK(talweg_save(first.opt, RUN));

    const single second = new_run(runs[_i].spec, runs[_i].group);
    OK(talweg_load(second.opt, RUN));
    take_step(second, 5, runs[_i].gradient);
    take_step(second, 6, runs[_i].gradient);
    assert_ends_as_recorded(second, file);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(first.opt);
    talweg_optimizer_destroy(second.opt);
}
END_TEST

START_TEST(its_specs_still_build_its_optimizer)
{
    talweg_checkpoint *file = open_released(runs[_i].name);
    const single run =
        new_run(talweg_checkpoint_spec(file, NULL), talweg_checkpoint_spec(file, "own"));
    OK(talweg_load_from(run.opt, file));
    for (int step = 4; step <= 6; step++)
        take_step(run, step, runs[_i].gradient);
    assert_ends_as_recorded(run, file);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(its_muon_goes_on_flattening_a_tensor_of_rank_3)
{
    talweg_checkpoint *file = open_released("muon_rank_3");
    single run = {
        new_optimizer(_i ? "muon lr=0.1 matrices=flatten" : talweg_checkpoint_spec(file, NULL))};
    OK(talweg_add_tensor(&run.w, run.opt, "w", 3, (const size_t[]){2, 2, SIDE}, NULL));
    OK(talweg_allocate(run.opt));
    OK(talweg_load_from(run.opt, file));
    for (int step = 4; step <= 6; step++)
        take_step(run, step, 1);
    assert_ends_as_recorded(run, file);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

/* The entries of these files hold roles as they were at the save. */
static const struct {
    const char *name, *spec, *slot, *format;
} widened[] = {
    {"0.2.0/ademamix_q4", "ademamix lr=0.1 state_dtype=q4", "exp_avg_slow", "bf16"},
    {"0.2.0/ademamix_q8", "ademamix lr=0.1 state_dtype=q8", "exp_avg_slow", "bf16"},
    {"0.2.0/lion_q4", "lion lr=0.1 state_dtype=q4", "exp_avg", "q8"},
};

START_TEST(a_slot_that_is_now_wider_keeps_its_values)
{
    talweg_checkpoint *file = open_released(widened[_i].name);
    const single run = new_run(widened[_i].spec, NULL);
    OK(talweg_load_from(run.opt, file));
    talweg_stored stored;
    OK(talweg_describe_stored(&stored, run.w, widened[_i].slot));
    ck_assert_str_eq(stored.format, widened[_i].format);
    float saved[SIZE];
    OK(talweg_checkpoint_read_entry(file, widened[_i].slot, saved, sizeof saved));
    ASSERT_ROLE(run.w, widened[_i].slot, saved, 0);
    assert_ends_as_recorded(run, file);
    ck_assert_uint_eq(steps_of(run.w), 3);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(an_option_that_is_given_overrides_the_former_default)
{
    talweg_checkpoint *file = open_released("adafactor");
    const single run = new_run("adafactor lr=0.1 eps1=1e-30", NULL);
    OK(talweg_load_from(run.opt, file));
    ck_assert_double_eq(option_of(run.opt, NULL, "eps1"), 1e-30);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_new_file_keeps_the_defaults_of_today)
{
    const single saved = new_run(runs[_i].spec, runs[_i].group);
    const single run = new_run(runs[_i].spec, runs[_i].group);
    randomise(saved.opt, "param", 1);
    OK(talweg_save(saved.opt, RUN));
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(talweg_load_from(run.opt, file));
    ck_assert_pstr_eq(talweg_checkpoint_change_at(file, 0), NULL);
    assert_same_run(run.opt, saved.opt);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "released", "");
    tcase_add_loop_test(tests, the_same_program_goes_on_as_that_release_did_even_after_another_save,
                        0, COUNT(runs));
    tcase_add_loop_test(tests, its_specs_still_build_its_optimizer, 0, COUNT(runs));
    tcase_add_loop_test(tests, its_muon_goes_on_flattening_a_tensor_of_rank_3, 0, 2);
    tcase_add_loop_test(tests, a_slot_that_is_now_wider_keeps_its_values, 0, COUNT(widened));
    tcase_add_test(tests, an_option_that_is_given_overrides_the_former_default);
    tcase_add_loop_test(tests, a_new_file_keeps_the_defaults_of_today, 0, 4);
}
