/* An export holds the weights that one would evaluate, and nothing else. */
#include "checkpoint/runs.h"

#define MODEL "model.safetensors"

static void assert_exported(single run, float expected)
{
    OK(talweg_export(run.opt, MODEL));
    talweg_checkpoint *file = open_checkpoint(MODEL);
    const single reader = new_single("sgd", NULL, role_size(run.w, "param"));
    OK(talweg_load_weights(reader.opt, file, false));
    ASSERT_ROLE_IS(reader.w, "param", expected, 1e-6);
    ck_assert_pstr_eq(talweg_checkpoint_unused_at(file, 0), NULL);
    talweg_checkpoint_close(file);
    talweg_optimizer_destroy(reader.opt);
}

/* Under sgd at a rate of 1, the iterates are -1 and -2. */
static single take_two_steps(const char *spec, const char *change, size_t count)
{
    const single run = new_single(spec, NULL, count);
    fill_role(run.w, "grad", 1);
    OK(talweg_step(run.opt));
    OK(talweg_configure(run.opt, NULL, change));
    OK(talweg_step(run.opt));
    return run;
}

static const struct {
    const char *spec, *change;
    float expected;
} cases[] = {
    {"sgd lr=1", "", -2},
    {"sgd lr=1 lookahead=1", "", -2},
    {"sgd lr=1 mean=true", "", -1.5F},
    {"sgd lr=1 mean=true mean_start=9", "", -2},
    {"sgd lr=1 mean=true lookahead=1", "", -1.5F},
    {"sgd lr=1 mean=true param_dtype=f16", "", -1.5F},
    {"sgd lr=1 mean=true", "mean=false", -2},
    {"sgd lr=1 ema=0.5", "", -5.0F / 3},
    {"sgd lr=1 ema=0.5 param_dtype=bf16", "", -1.6640625F},
    {"sgd lr=1 ema=0.5", "ema=off", -2},
    {"schedule_free_sgd lr=1", "", -1.5F},
};

START_TEST(it_holds_the_average_or_else_the_iterate)
{
    const single run = take_two_steps(cases[_i].spec, cases[_i].change, 3);
    OK(talweg_save(run.opt, "before"));
    assert_exported(run, cases[_i].expected);
    OK(talweg_save(run.opt, "after"));
    assert_same_file("before", "after");
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(an_average_without_a_step_is_the_weights)
{
    const single run = new_single("sgd ema=0.5 param_dtype=bf16", FLOATS(7), 1);
    assert_exported(run, 7);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(it_is_the_same_while_the_average_is_swapped_in)
{
    const single run = take_two_steps("sgd lr=1 mean=true param_dtype=bf16", "", 300000);
    assert_exported(run, -1.5F);
    OK(talweg_swap_in_average(run.opt));
    OK(talweg_export(run.opt, "swapped"));
    assert_same_file(MODEL, "swapped");
    talweg_optimizer_destroy(run.opt);
}
END_TEST

START_TEST(the_file_is_plain_and_aligned)
{
    talweg_optimizer *opt = new_optimizer("adam ema=0.9");
    OK(talweg_add_group(opt, "narrow", "param_dtype=bf16"));
    talweg_tensor *narrow = add_vector(opt, "n", 1, "narrow");
    talweg_tensor *wide = add_vector(opt, "talweg/\"w\"", 1, NULL);
    OK(talweg_allocate(opt));
    fill_role(narrow, "param", 1.5F);
    fill_role(wide, "param", -2);
    OK(talweg_export(opt, MODEL));
    write_safetensors("expected",
                      "{'__metadata__':{'format':'pt'},"
                      "'talweg/\\'w\\'':{'dtype':'F32','shape':[1],'data_offsets':[0,4]},"
                      "'n':{'dtype':'BF16','shape':[1],'data_offsets':[4,6]}}  ",
                      "\0\0\0\xC0\xC0\x3F", 6);
    assert_same_file(MODEL, "expected");
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(a_refusal_leaves_the_previous_file)
{
    const single run = take_two_steps("sgd lr=1", "", 1);
    OK(talweg_export(run.opt, MODEL));
    OK(talweg_export(run.opt, "previous"));
    OK(talweg_ascend(run.opt, 1));
    REFUSED(talweg_export(run.opt, MODEL), TALWEG_INVALID, "talweg_ascend");
    talweg_optimizer *zoo = new_zoo();
    REFUSED(talweg_export(zoo, MODEL), TALWEG_INVALID, "\"__metadata__\"");
    REFUSED(talweg_export(zoo, NULL), TALWEG_INVALID, "path is NULL");
    assert_same_file(MODEL, "previous");
    talweg_optimizer_destroy(zoo);
    talweg_optimizer_destroy(run.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *tests = add_folder_case(suite, "export", "");
    tcase_add_loop_test(tests, it_holds_the_average_or_else_the_iterate, 0, COUNT(cases));
    tcase_add_test(tests, an_average_without_a_step_is_the_weights);
    tcase_add_test(tests, it_is_the_same_while_the_average_is_swapped_in);
    tcase_add_test(tests, the_file_is_plain_and_aligned);
    tcase_add_test(tests, a_refusal_leaves_the_previous_file);
}
