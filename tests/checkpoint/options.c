/* Whose options win: the caller's, and what the run changed of those that were set up alike. */
#include <math.h>

#include "checkpoint/runs.h"

/* Saves a run of one weight, from 0 with a gradient of 1, that has `change` between its steps. */
static void save_run(const char *spec, const char *change)
{
    const single run = new_single(spec, NULL, 1);
    step_with(run, FLOATS(1));
    OK(talweg_configure(run.opt, NULL, change));
    step_with(run, FLOATS(1));
    OK(talweg_save(run.opt, RUN));
    talweg_optimizer_destroy(run.opt);
}

static single resume(const char *spec)
{
    const single run = new_single(spec, NULL, 1);
    OK(talweg_load(run.opt, RUN));
    return run;
}

static const struct {
    const char *saved, *change, *resumed, *key;
    double value;
} cases[] = {
    {"sgd lr=0.5", "lr=0.25", "sgd lr=0.5", "lr", 0.25},
    {"sgd lr=0.5", "lr=0.25", "sgd", "lr", 0.25},
    {"sgd lr=0.5", "lr=0.25", "sgd lr=0.125", "lr", 0.125},
    {"sgd lr=0.5", "lr=0.25", "sgd lr=0.001", "lr", 0.001}, /* the default, but given */
    {"sgd lr=0.5", "lr=0.25", "sgd lr=0.5 l1=1", "lr", 0.25},
    {"sgd lr=0.5", "lr=0.25", "sgd lr=0.5 l1=1", "l1", 1},
    {"sgd weight_decay=0.1", "", "sgd", "weight_decay", 0.1},
    {"sgd weight_decay=0.1", "", "sgd weight_decay=0", "weight_decay", 0},
    {"sgd weight_decay=0.1", "", "sgd lr=0.5", "weight_decay", 0},
    {"sgd clip_norm=1", "", "sgd lr=0.5", "clip_norm", INFINITY},
    {"sgd maximize=true", "", "sgd lr=0.5", "maximize", 0},
    {"sgd lr=0.5", "l1=1", "sgd lr=0.25", "l1", 1},
    {"sgd l1=2", "l1=1", "sgd lr=0.25", "l1", 0},
    {"sgd ema=0.5", "", "sgd mean=true", "ema", -1},
    {"sgd schedule=cosine total_steps=9", "", "sgd schedule=cosine total_steps=99", "total_steps",
     99},
    {"sgd schedule=linear total_steps=9", "total_steps=5", "sgd schedule=cosine total_steps=9",
     "total_steps", 9},
    {"sgd schedule=step step_size=5", "gamma=0.5", "sgd schedule=exponential gamma=0.1", "gamma",
     0.1},
    {"sgd schedule=cosine total_steps=9 end_factor=0.5", "", "sgd schedule=constant", "end_factor",
     0},
    {"sgd schedule=exponential gamma=0.1", "", "sgd", "schedule", 2},
    {"adam param_dtype=bf16 state_dtype=q8", "", "adam", "param_dtype", 0},
    {"sgd lr=0.5 param_dtype=bf16", "", "sgd param_dtype=bf16", "lr", 0.5},
    {"sgd", "", "sgd mean=true", "mean_start", 3},
    {"sgd mean=true mean_start=2", "", "sgd mean=true", "mean_start", 2},
    {"sgd mean=true mean_start=9", "", "sgd mean=true", "mean_start", 3},
    {"sgd mean=true", "", "sgd mean=true mean_start=9", "mean_start", 9},
};

START_TEST(an_option_is_the_callers_unless_it_was_set_up_alike)
{
    save_run(cases[_i].saved, cases[_i].change);
    const single run = resume(cases[_i].resumed);
    ck_assert_double_eq(option_of(run.opt, NULL, cases[_i].key), cases[_i].value);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(what_a_new_program_leaves_out_is_not_the_files)
{
    static const struct {
        const char *saved, *resumed;
        double step;
    } runs[] = {{"sgd lr=1 schedule=cosine total_steps=2", "sgd lr=0.01", 0.01},
                {"sgd lr=1 micro_batches=4 loss_scale=1024", "sgd lr=1", 1}};
    save_run(runs[_i].saved, "");
    const single run = resume(runs[_i].resumed);
    const float before = read_first(run.w, "param");
    step_with(run, FLOATS(1));
    ASSERT_ROLE_IS(run.w, "param", before - runs[_i].step, 1e-6);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static talweg_optimizer *new_grouped(const char *spec, const char *group)
{
    talweg_optimizer *opt = new_optimizer(spec);
    OK(talweg_add_group(opt, "bias", group));
    add_vector(opt, "w", 1, "bias");
    OK(talweg_allocate(opt));
    return opt;
}

START_TEST(a_group_leaves_to_the_file_what_its_optimizer_does)
{
    static const struct {
        const char *spec, *group;
        double warmup_steps, l1;
    } runs[] = {{"adam", "sgd", 7, 2}, {"adam", "sgd lr=1", 7, 0}, {"adam lr=1", "sgd", 0, 0}};
    talweg_optimizer *saved = new_grouped("adam warmup_steps=7", "sgd l1=2");
    talweg_optimizer *opt = new_grouped(runs[_i].spec, runs[_i].group);
    randomise(saved, "param", 1);
    OK(talweg_save(saved, RUN));
    OK(talweg_load(opt, RUN));
    ck_assert_double_eq(option_of(opt, "bias", "warmup_steps"), runs[_i].warmup_steps);
    ck_assert_double_eq(option_of(opt, "bias", "l1"), runs[_i].l1);
    talweg_optimizer_destroy(saved);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_load_lists_what_it_changed)
{
    talweg_optimizer *saved = new_grouped("sgd lr=0.5", ""), *opt = new_grouped("sgd lr=0.5", "");
    train(saved, 1, 1);
    OK(talweg_set(saved, "bias", "lr", 0.25));
    OK(talweg_configure(saved, NULL, "loss_scale=dynamic"));
    OK(talweg_freeze(tensor_named(saved, "w"), true));
    OK(talweg_save(saved, RUN));
    talweg_checkpoint *file = open_checkpoint(RUN);
    OK(talweg_load_from(opt, file));
    static const char *const lines[] = {"group \"default\": loss_scale changed from off to dynamic",
                                        "group \"bias\": lr changed from 0.5 to 0.25",
                                        "tensor \"w\": frozen", NULL};
    for (size_t i = 0; i < COUNT(lines); i++)
        ck_assert_pstr_eq(talweg_checkpoint_change_at(file, i), lines[i]);
    assert_same_run(opt, saved);

    OK(talweg_load_from(opt, file));
    ck_assert_pstr_eq(talweg_checkpoint_change_at(file, 0), NULL);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(saved);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_later_stage_trains_what_the_first_left_frozen)
{
    const single probe = new_single("sgd lr=1", NULL, 1);
    OK(talweg_freeze(probe.w, true));
    step_with(probe, FLOATS(1));
    OK(talweg_save(probe.opt, RUN));
    const single tuning = resume("sgd lr=0.25");
    step_with(tuning, FLOATS(1));
    ASSERT_ROLE_IS(tuning.w, "param", -0.25, 0);
    talweg_optimizer_destroy(probe.opt);
    talweg_optimizer_destroy(tuning.opt);
}
END_TEST

START_TEST(a_tensor_that_was_thawed_before_the_first_step_resumes_thawed)
{
    const single saved = new_single("sgd lr=1", NULL, 1), run = new_single("sgd lr=1", NULL, 1);
    OK(talweg_freeze(saved.w, true));
    OK(talweg_freeze(saved.w, false));
    step_with(saved, FLOATS(1));
    OK(talweg_save(saved.opt, RUN));
    for (int steps = 2; steps <= 3; steps++) {
        OK(talweg_freeze(run.w, true));
        OK(talweg_load(run.opt, RUN));
        step_with(run, FLOATS(1));
        ASSERT_ROLE_IS(run.w, "param", -steps, 0);
        OK(talweg_save(run.opt, RUN));
    }
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_new_setup_is_the_one_that_the_next_resumption_compares_with)
{
    save_run("sgd lr=0.5", "");
    const single second = resume("sgd lr=0.25");
    step_with(second, FLOATS(1));
    ASSERT_ROLE_IS(second.w, "param", -1.25, 0);
    OK(talweg_set(second.opt, NULL, "lr", 0.125));
    OK(talweg_save(second.opt, RUN));
    const single plain = resume("sgd");
    OK(talweg_save(plain.opt, RUN));
    const single last = resume("sgd lr=0.25");
    ck_assert_double_eq(option_of(last.opt, NULL, "lr"), 0.125);
    talweg_optimizer_destroy(second.opt);
    talweg_optimizer_destroy(plain.opt);
    talweg_optimizer_destroy(last.opt);
}
END_TEST

/* The saved run set 0.25 before its first step, and 0.125 later. */
START_TEST(what_is_set_before_the_first_step_belongs_to_the_setup)
{
    static const double set[] = {0, 0.25, 0.75}, expected[] = {0.125, 0.125, 0.75};
    const single saved = new_single("sgd lr=0.5", NULL, 1), run = new_single("sgd lr=0.5", NULL, 1);
    OK(talweg_set(saved.opt, NULL, "lr", 0.25));
    step_with(saved, FLOATS(1));
    OK(talweg_set(saved.opt, NULL, "lr", 0.125));
    OK(talweg_save(saved.opt, RUN));
    if (set[_i] > 0)
        OK(talweg_set(run.opt, NULL, "lr", set[_i]));
    OK(talweg_load(run.opt, RUN));
    ck_assert_double_eq(option_of(run.opt, NULL, "lr"), expected[_i]);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(freezing_follows_the_same_rule)
{
    enum {
        UNTOLD = -1
    };
    static const struct {
        int at_start, later, told, expected;
    } runs[] = {{UNTOLD, true, UNTOLD, true},
                {true, false, true, false},
                {true, true, UNTOLD, true},
                {true, true, false, false},
                {UNTOLD, false, true, true}};
    const single saved = new_single("sgd", NULL, 1), run = new_single("sgd", NULL, 1);
    if (runs[_i].at_start != UNTOLD)
        OK(talweg_freeze(saved.w, runs[_i].at_start));
    step_with(saved, FLOATS(1));
    OK(talweg_freeze(saved.w, runs[_i].later));
    OK(talweg_save(saved.opt, RUN));
    if (runs[_i].told != UNTOLD)
        OK(talweg_freeze(run.w, runs[_i].told));
    OK(talweg_load(run.opt, RUN));
    ck_assert_int_eq(talweg_is_frozen(run.w), runs[_i].expected);
    talweg_optimizer_destroy(saved.opt);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(the_loss_scale_goes_on_unless_its_options_changed)
{
    static const char *const specs[] = {"sgd", "sgd loss_scale=dynamic initial_scale=32",
                                        "sgd loss_scale=2", "sgd loss_scale=off"};
    static const double expected[] = {16, 32, 2, 1};
    save_run("sgd loss_scale=dynamic initial_scale=4 growth_interval=1", "");
    const single run = resume(specs[_i]);
    ck_assert_double_eq(stats_of(run.opt).loss_scale, expected[_i]);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(turning_look_ahead_off_goes_on_from_the_iterate)
{
    save_run("sgd lr=1 lookahead=1", "");
    const single ahead = resume("sgd"), plain = resume("sgd lookahead=0");
    ASSERT_ROLE_IS(ahead.w, "param", -3, 0);
    ASSERT_ROLE_IS(ahead.w, "iterate", -2, 0);
    ASSERT_ROLE_IS(plain.w, "param", -2, 0);
    talweg_optimizer_destroy(ahead.opt);
    talweg_optimizer_destroy(plain.opt);
}
END_TEST

START_TEST(a_new_average_starts_from_the_loaded_weights)
{
    save_run("sgd lr=1", "");
    const single run = resume("sgd ema=0.5");
    ASSERT_ROLE_IS(run.w, "average", -2, 0);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(a_tensor_keeps_its_state_in_a_new_group)
{
    save_run("sgd lr=1 momentum=0.5 seed=3", "");
    talweg_optimizer *opt = new_optimizer("sgd");
    OK(talweg_add_group(opt, "slow", "lr=0.125 momentum=0.5"));
    talweg_tensor *w = add_vector(opt, "w", 1, "slow");
    OK(talweg_allocate(opt));
    OK(talweg_load(opt, RUN));
    ASSERT_ROLE_IS(w, "momentum_buffer", 1.5, 0);
    ck_assert_double_eq(option_of(opt, "slow", "lr"), 0.125);
    ck_assert_double_eq(option_of(opt, "slow", "seed"), 3);
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(options_that_clash_with_the_files_are_refused)
{
    save_run("sgd", "ema=0.5");
    const single run = new_single("sgd mean=true", NULL, 1);
    REFUSED(talweg_load(run.opt, RUN), TALWEG_BAD_FILE, "ema and mean");
    ck_assert_uint_eq(steps_of(run.w), 0);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

static void register_descent(double default_share)
{
    const talweg_rule rule = {
        "descent",
        .source = "vec rule_update(vec w, vec g, State *s, Options o) { return w - o.share * g; }",
        .options = (const talweg_option[]){{"share", TALWEG_NUMBER, default_share}, {0}},
    };
    OK(talweg_register_rule(test_device(), &rule));
}

/* The second time, the file was saved under the new default. */
START_TEST(a_run_keeps_the_default_that_it_began_with)
{
    register_descent(0.5);
    save_run("descent lr=1", "");
    register_descent(0.125);
    for (int steps = 3; steps <= 4; steps++) {
        const single run = resume("descent lr=1");
        const char *spec;
        OK(talweg_get_spec(&spec, run.opt, NULL));
        ck_assert_str_eq(spec, "descent share=0.5 lr=1");
        OK(talweg_configure(run.opt, NULL, "share=default"));
        step_with(run, FLOATS(1));
        ASSERT_ROLE_IS(run.w, "param", -0.5 * steps, 0);
        OK(talweg_save(run.opt, RUN));
        talweg_optimizer_destroy(run.opt);
    }
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "options", "");
    tcase_add_loop_test(tests, an_option_is_the_callers_unless_it_was_set_up_alike, 0,
                        COUNT(cases));
    tcase_add_loop_test(tests, what_a_new_program_leaves_out_is_not_the_files, 0, 2);
    tcase_add_loop_test(tests, a_group_leaves_to_the_file_what_its_optimizer_does, 0, 3);
    tcase_add_test(tests, a_run_keeps_the_default_that_it_began_with);
    tcase_add_test(tests, a_load_lists_what_it_changed);
    tcase_add_test(tests, a_later_stage_trains_what_the_first_left_frozen);
    tcase_add_test(tests, a_tensor_that_was_thawed_before_the_first_step_resumes_thawed);
    tcase_add_test(tests, a_new_setup_is_the_one_that_the_next_resumption_compares_with);
    tcase_add_loop_test(tests, what_is_set_before_the_first_step_belongs_to_the_setup, 0, 3);
    tcase_add_loop_test(tests, freezing_follows_the_same_rule, 0, 5);
    tcase_add_loop_test(tests, the_loss_scale_goes_on_unless_its_options_changed, 0, 4);
    tcase_add_test(tests, turning_look_ahead_off_goes_on_from_the_iterate);
    tcase_add_test(tests, a_new_average_starts_from_the_loaded_weights);
    tcase_add_test(tests, a_tensor_keeps_its_state_in_a_new_group);
    tcase_add_test(tests, options_that_clash_with_the_files_are_refused);
}
