/* Rules that a user registers. */
#include <math.h>
#include <stdio.h>

#include "parts.h"

/* Defines `qhm`. */
#include "manual_rule.inc"

#define DESCENT "vec rule_update(vec w, vec g, State *s, Options o) { return w - o.lr * g; }"
#define OPTIONS(...) .options = ((const talweg_option[]){__VA_ARGS__, {0}})
#define SLOTS(...) .slots = ((const talweg_slot[]){__VA_ARGS__, {0}})

static size_t count_named(const char *name)
{
    size_t count = 0;
    for (size_t i = 0; talweg_rule_at(test_device(), i); i++)
        count += strcmp(talweg_rule_at(test_device(), i)->name, name) == 0;
    return count;
}

START_TEST(the_manuals_rule_follows_its_formula)
{
    OK(talweg_register_rule(test_device(), &qhm));
    single model = new_single("QHM nu=0.5 beta=0.75", FLOATS(1), 1);
    double w = 1, average = 0;
    for (int t = 1; t <= 3; t++) {
        step_with(model, FLOATS((float)t));
        average = 0.75 * average + 0.25 * t;
        w -= 0.1 * (0.5 * t + 0.5 * average);
    }
    ASSERT_ROLE_IS(model.w, "exp_avg", average, 0);
    ASSERT_ROLE_IS(model.w, "param", w, 2e-7);
    REFUSED(talweg_set(model.opt, NULL, "nu", 2), TALWEG_INVALID, "qhm: nu cannot be \"2\"");
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(every_kind_of_option_and_slot_reaches_the_rule)
{
    const talweg_rule rule = {
        .name = "kinds",
        .source = "typedef struct { float shift; } Step;\n"
                  "Step rule_prepare(Options o, Scalars *k) {\n"
                  "    k->doubled *= 2;\n"
                  "    return (Step){k->doubled + 100 * o.mode + 1000 * o.on + 10000 * o.t};\n"
                  "}\n"
                  "vec rule_update(vec w, vec g, State *s, Options o, Step step) {\n"
                  "    s->total += o.count * g;\n"
                  "    s->optional += 1;\n"
                  "    return s->origin + step.shift;\n"
                  "}",
        OPTIONS({"count", TALWEG_INTEGER, 3}, {"on", TALWEG_BOOLEAN}, {"extra", TALWEG_BOOLEAN},
                {"mode", TALWEG_CHOICE, .words = "low mid high"}),
        SLOTS({"total", TALWEG_PRECISE, .initial = "count"}, {"origin", TALWEG_WEIGHTS},
              {"doubled", TALWEG_SCALAR, .initial = "1.5"}, {"optional", .needs = "extra"}),
    };
    OK(talweg_register_rule(test_device(), &rule));
    single model = new_single("kinds mode=high on=true count=5", FLOATS(0.5F), 1);
    step_with(model, FLOATS(2));
    step_with(model, FLOATS(2));
    ASSERT_ROLE_IS(model.w, "param", 21206.5, 0);
    ASSERT_ROLE_IS(model.w, "total", 25, 0);
    ASSERT_ROLE_IS(model.w, "doubled", 6, 0);
    size_t size;
    REFUSED(talweg_role_size(&size, model.w, "optional"), TALWEG_INVALID, "no role");
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_rules_own_names_never_meet_the_drivers)
{
    const talweg_rule rule = {
        .name = "clashing",
        .source = "\xEF\xBB\xBF// Has no rule_prepare.\r\n"
                  "#define WIDTH 3\r\n"
                  "#define plan(x) /* continued\r\n */ \\\r\n ((x) * WIDTH)\r\n"
                  "enum { GRAD = 5, Tile };\r\n"
                  "typedef struct { vec load; } Values;\r\n"
                  "constant float fits[] = {1, 2}, place = 7;\r\n"
                  "vec load(Values v) { return v.load; }\r\n"
                  "vec\r\nadvance\r\n(vec x) { return plan(x); }\r\n"
                  "vec shift(vec x) { return x + Tile; }\r\n"
                  "#define TWICE(x) ((x) * fits[1])\r\n#ifdef TWICE\r\n"
                  "float twice(float x) { return TWICE(x) + place; }\r\n#else\r\n"
                  "float twice(float x) { return 0; }\r\n#endif\r\n"
                  "vec rule_update(vec w, vec g, State *s, Options o) {\r\n"
                  "    return shift(advance(load((Values){g}))) + twice(o.root);\r\n"
                  "} // and no line end",
        OPTIONS({"root", TALWEG_NUMBER, 100}),
    };
    OK(talweg_register_rule(test_device(), &rule));
    single model = new_single("clashing", NULL, 21);
    fill_role(model.w, "grad", 10);
    OK(talweg_step(model.opt));
    ASSERT_ROLE_IS(model.w, "param", 10 * 3 + 6 + 100 * 2 + 7, 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(an_option_may_be_named_as_a_schedules_detail)
{
    const talweg_rule rule = {
        .name = "scaled",
        .source =
            "vec rule_update(vec w, vec g, State *s, Options o) { return w - o.lr * o.gamma * g; }",
        OPTIONS({"gamma", TALWEG_NUMBER, 2}),
    };
    OK(talweg_register_rule(test_device(), &rule));
    talweg_optimizer *opt;
    REFUSED(talweg_optimizer_create(&opt, test_device(), "scaled schedule=exponential gamma=0.5"),
            TALWEG_INVALID, "needs schedule_gamma");
    single model =
        new_single("scaled lr=1 gamma=8 schedule=exponential schedule_gamma=0.5", NULL, 1);
    step_with(model, FLOATS(1));
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -8 - 4, 1e-6);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

START_TEST(a_compile_error_has_the_users_line_number)
{
    const talweg_rule rule = {
        .name = "broken",
        .source = "/* One,\n"
                  "   two. */\n"
                  "vec rule_update(vec w, vec g, State *s, Options o)\n"
                  "{\n"
                  "    return w - rate * g;\n"
                  "}\n",
    };
    REFUSED(talweg_register_rule(test_device(), &rule), TALWEG_COMPILE_ERROR, "rule:5:16");
    ck_assert_ptr_nonnull(strstr(talweg_last_error(), "'rate'"));
    const talweg_rule forgetful = {
        "broken", .source = "vec rule_update(vec w, vec g, State *s, Options o) { w -= g; }"};
    REFUSED(talweg_register_rule(test_device(), &forgetful), TALWEG_COMPILE_ERROR, "return");
    ck_assert_uint_eq(count_named("broken"), 0);
}
END_TEST

/* None of these gets as far as the compiler, whose status would be another. */
START_TEST(a_bad_description_is_refused_before_it_becomes_kernel_text)
{
    const struct {
        talweg_rule rule;
        const char *words;
    } cases[] = {
        {{"My rule", .source = DESCENT}, "must be a lower-case letter"},
        {{"adam", .source = DESCENT}, "built-in rule"},
        {{"r", .source = "// rule_update\nvec update(vec w);"}, "must define vec rule_update"},
        {{"r", .source = DESCENT, OPTIONS({"a, 0) X(int, b"})}, "must be a lower-case letter"},
        {{"r", .source = DESCENT, OPTIONS({"a\n#error"})}, "must be a lower-case letter"},
        {{"r", .source = DESCENT, OPTIONS({"half"})}, "\"half\" is reserved"},
        {{"r", .source = DESCENT, OPTIONS({"lr"})}, "use `defaults`"},
        {{"r", .source = DESCENT, OPTIONS({"a"}, {"a"})}, "\"a\" is taken"},
        {{"r", .source = DESCENT, OPTIONS({"a", .range = "0..1"})}, "a range such as"},
        {{"r", .source = DESCENT, OPTIONS({"a", .range = "(0, 1)"})}, "a cannot be \"0\""},
        {{"r", .source = DESCENT, OPTIONS({"a", .initial = NAN})}, "a cannot be"},
        {{"r", .source = DESCENT, OPTIONS({"a", TALWEG_CHOICE, .words = "x lr=9"})}, "\"lr=9\""},
        {{"r", .source = DESCENT, SLOTS({"m; int x"})}, "must be a lower-case letter"},
        {{"r", .source = DESCENT, SLOTS({"local"})}, "\"local\" is reserved"},
        {{"r", .source = DESCENT, SLOTS({"grad"})}, "\"grad\" is taken"},
        {{"r", .source = DESCENT, SLOTS({"m", .needs = "beta"})}, "cannot depend on \"beta\""},
        {{"r", .source = DESCENT, SLOTS({"m", .initial = "1); }"})}, "m cannot be"},
        {{"r", .source = DESCENT, SLOTS({"m", .initial = "1e39"})}, "m cannot be"},
        {{"r", .source = DESCENT, .flags = TALWEG_POOLS}, "its flags can only be"},
        {{"r", .source = DESCENT,
          .options = (const talweg_option[]){{"k", .flags = TALWEG_STORAGE}, {0}}},
         "the flags of option k"},
        {{"r", .source = DESCENT, .defaults = "rate=1"}, "unknown option \"rate\""},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        REFUSED(talweg_register_rule(test_device(), &cases[i].rule), TALWEG_INVALID,
                cases[i].words);
    ck_assert_uint_eq(count_named("r"), 0);
}
END_TEST

START_TEST(too_many_options_or_slots_are_refused)
{
    char names[100][8];
    talweg_option options[COUNT(names) + 1] = {0}, listed;
    talweg_slot slots[TALWEG_MAX_SLOTS + 2] = {0};
    for (size_t i = 0; i < COUNT(names); i++) {
        snprintf(names[i], sizeof names[i], "n%zu", i);
        options[i].name = slots[i % (TALWEG_MAX_SLOTS + 1)].name = names[i];
    }
    talweg_rule rule = {"r", .source = DESCENT, .options = options};
    REFUSED(talweg_register_rule(test_device(), &rule), TALWEG_INVALID, "at most 16 options");
    ck_assert(!talweg_option_at(&listed, &rule, 0));
    rule = (talweg_rule){"r", .source = DESCENT, .slots = slots};
    REFUSED(talweg_register_rule(test_device(), &rule), TALWEG_INVALID, "at most 8 slots");
}
END_TEST

START_TEST(a_rule_is_copied_and_registering_it_again_spares_its_users)
{
    char defaults[] = "lr=2";
    talweg_rule rule = qhm;
    rule.defaults = defaults;
    OK(talweg_register_rule(test_device(), &rule));
    defaults[3] = '4';
    single before = new_single("qhm nu=0", NULL, 1);
    OK(talweg_register_rule(test_device(), &rule));
    single after = new_single("qhm nu=0", NULL, 1);
    step_with(before, FLOATS(1));
    step_with(after, FLOATS(1));
    ASSERT_ROLE_IS(before.w, "param", -2, 0);
    ASSERT_ROLE_IS(after.w, "param", -4, 0);
    ck_assert_uint_eq(count_named("qhm"), 1);
    talweg_optimizer_destroy(before.opt);
    talweg_optimizer_destroy(after.opt);
}
END_TEST

void add_own_rule_tests(Suite *suite)
{
    TCase *running = add_case(suite, "own rules", "small");
    tcase_add_test(running, the_manuals_rule_follows_its_formula);
    tcase_add_test(running, every_kind_of_option_and_slot_reaches_the_rule);
    tcase_add_test(running, a_rules_own_names_never_meet_the_drivers);
    tcase_add_test(running, an_option_may_be_named_as_a_schedules_detail);
    tcase_add_test(running, a_rule_is_copied_and_registering_it_again_spares_its_users);

    TCase *refused = add_case(suite, "bad rules", "");
    tcase_add_test(refused, a_compile_error_has_the_users_line_number);
    tcase_add_test(refused, a_bad_description_is_refused_before_it_becomes_kernel_text);
    tcase_add_test(refused, too_many_options_or_slots_are_refused);
}
