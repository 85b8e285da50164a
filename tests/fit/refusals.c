/* Mistakes in a model or its data, each of which is refused before anything is compiled. */
#include <stdio.h>

#include <talweg/fit.h>

#include "support/fixture.h"

static const float values[8];
static const talweg_fit_data data = {1, 4, {values}, {values}, {values}};

static talweg_status try_fit(talweg_fit_model model, talweg_fit_data given, const char *options)
{
    float parameters[2];
    uint8_t outcome;
    return talweg_fit(&(talweg_fit_results){parameters, &outcome}, test_device(), &model, &given,
                      options);
}

static talweg_status try_formula(const char *formula)
{
    return try_fit((talweg_fit_model){formula, "a b"}, data, NULL);
}

START_TEST(a_mistake_in_a_formula_is_pointed_at)
{
    /* The formula, the caret under it, and some of the message. */
    static const char *const mistakes[][3] = {
        {"a * exp(-x / b", "       ^", "never closed"},
        {"a * x) + b", "     ^", "never opened"},
        {"2a + b", " ^", "a product needs its *"},
        {"a (x + b)", "^", "no function \"a\""},
        {"a * epx(b)", "    ^", "exp, expm1"},
        {"a * x + b + c", "            ^", "\"c\" is neither a variable nor a parameter"},
        {"k + a * x + b", "^", "(names: a, b, x)"},
        {"a * τ + b + σ", "            ^", "(names: a, b, τ)"},
        {"a * exp(−x / b)", "        ^", "type - in its place"},
        {"a·x + b", " ^", "type * in its place"},
        {"y = a * x + b", "  ^", "no \"=\""},
        {"a * exp[b]", "       ^", "needs round brackets"},
        {"atan2(a) + b", "       ^", "two arguments"},
        {"sin(a, b)", "     ^", "one argument"},
        {"a + b *", "       ^", "expected a number"},
        {"a + b; }", "     ^", "expected one of"},
        {"a /* x */ + b", "   ^", "expected a number"},
        {"a + b * 1e999", "        ^", "too large"},
        {"a + b * 0x10", "        ^", "not a decimal number"},
        {"", "^", "expected a number"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        REFUSED(try_formula(mistakes[i][0]), TALWEG_INVALID, mistakes[i][2]);
        char ending[100];
        snprintf(ending, sizeof ending, "\n    %s\n    %s", mistakes[i][0], mistakes[i][1]);
        ck_assert_str_eq(strchr(talweg_last_error(), '\n'), ending);
    }
}
END_TEST

START_TEST(formulas_past_the_limits_are_refused)
{
    char formula[TALWEG_MAX_FORMULA + 2] = {0};
    memset(formula, '(', TALWEG_MAX_NESTING);
    formula[TALWEG_MAX_NESTING] = 'a';
    REFUSED(try_formula(formula), TALWEG_INVALID, "never closed");
    memset(formula, '(', TALWEG_MAX_NESTING + 1);
    REFUSED(try_formula(formula), TALWEG_INVALID, "nested more than 50 deep");
    memset(formula, '-', TALWEG_MAX_FORMULA);
    REFUSED(try_formula(formula), TALWEG_INVALID, "nested more than 50 deep");
    formula[TALWEG_MAX_FORMULA] = 'a';
    REFUSED(try_formula(formula), TALWEG_INVALID, "longer than 2000 bytes");
    REFUSED(try_formula("a + 1e-50 * b"), TALWEG_INVALID, "outside the range of fp32");
}
END_TEST

START_TEST(wrong_names_are_refused)
{
    static const struct {
        talweg_fit_model model;
        const char *words;
    } mistakes[] = {
        {{"a * x", "a b"}, "does not use the parameter \"b\""},
        {{"a * x", "a, a"}, "twice"},
        {{"a * x", "a 2b"}, "\"2b\" among the parameters is not a name"},
        {{"a * x", "a x", "x"}, "both a variable and a parameter"},
        {{"a * x", "a", "b c d e f g h i x"}, "at most 8 variables"},
        {{"a * x", "a", .fixed = "k"}, "\"k\" is fixed, but"},
        {{"a * x", "a", .fixed = "a"}, "not fixed"},
        {{"a * x"}, "at least one parameter"},
        {{NULL, "a"}, "a formula or a source"},
        {{NULL, "a", .source = "/* model */ real f(void);"}, "must define real model("},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++)
        REFUSED(try_fit(mistakes[i].model, data, NULL), TALWEG_INVALID, mistakes[i].words);
}
END_TEST

START_TEST(wrong_data_and_options_are_refused)
{
    const talweg_fit_model line = {"a * x + b", "a b"};
    REFUSED(try_fit(line, data, "maxiter=3"), TALWEG_INVALID, "max_iterations");
    REFUSED(try_fit(line, data, "likelihood=cauchy"), TALWEG_INVALID, "poisson");
    REFUSED(talweg_fit(&(talweg_fit_results){0}, test_device(), &line, &data, NULL), TALWEG_INVALID,
            "parameters and outcomes");

    talweg_fit_data wrong = data;
    wrong.points = TALWEG_MAX_FIT_POINTS + 1;
    REFUSED(try_fit(line, wrong, NULL), TALWEG_INVALID, "from 1 to 65536 points");
    wrong = data;
    wrong.fits = SIZE_MAX / 2;
    REFUSED(try_fit(line, wrong, NULL), TALWEG_INVALID, "no memory can hold");
    wrong = data;
    wrong.y.device.buffer = new_buffer(values, 3 * sizeof(float));
    REFUSED(try_fit(line, wrong, NULL), TALWEG_INVALID, "y is both on the host and on the device");
    wrong.y.host = NULL;
    REFUSED(try_fit(line, wrong, NULL), TALWEG_INVALID, "y: the buffer is too short");
    CL_OK(clReleaseMemObject(wrong.y.device.buffer));
    wrong.y.device.buffer = NULL;
    REFUSED(try_fit(line, wrong, NULL), TALWEG_INVALID, "y is missing");
}
END_TEST

START_TEST(a_fit_that_would_trip_a_gpus_watchdog_is_refused)
{
    OK(talweg_device_tune(test_device(), "gpu"));
    const talweg_fit_data longest = {.points = TALWEG_MAX_FIT_POINTS};
    REFUSED(try_fit((talweg_fit_model){NULL, "a b c", .source = "model"}, longest, NULL),
            TALWEG_INVALID, "watchdog");
}
END_TEST

void add_tests(Suite *suite)
{
    TCase *refusals = add_case(suite, "refusals", "");
    tcase_add_test(refusals, a_mistake_in_a_formula_is_pointed_at);
    tcase_add_test(refusals, formulas_past_the_limits_are_refused);
    tcase_add_test(refusals, wrong_names_are_refused);
    tcase_add_test(refusals, wrong_data_and_options_are_refused);
    tcase_add_test(refusals, a_fit_that_would_trip_a_gpus_watchdog_is_refused);
}
