/* Specs as people type them. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include <talweg/solve.h>

#include "parts.h"

#define CLEAN "adamw amsgrad=true lr=0.0003 weight_decay=0.1"

static void assert_reads_as(const char *typed, const char *clean)
{
    talweg_optimizer *opt = new_optimizer(typed);
    ck_assert_str_eq(spec_of(opt, NULL), clean);
    talweg_optimizer_destroy(opt);
}

START_TEST(case_commas_and_spaces_make_no_difference)
{
    static const char *const typed[] = {
        CLEAN,
        "AdamW LR=3E-4 Weight_Decay=.1 AMSGrad=True",
        "adamw, lr=3e-4,weight_decay=0.1 , amsgrad=true,",
        "  adamw  lr = +3e-4\tweight_decay =0.10 amsgrad= true  ",
        "\xEF\xBB\xBF"
        "adamw\r\nlr=3e-4\r\nweight_decay=0.1\r\namsgrad=true\r\n",
        "adamw\xC2\xA0lr=3e-4\xE2\x80\x8B weight_decay=0.1\xE2\x80\xAF"
        "amsgrad=true",
    };
    for (size_t i = 0; i < COUNT(typed); i++)
        assert_reads_as(typed[i], CLEAN);
}
END_TEST

START_TEST(other_libraries_words_read_as_ours)
{
    assert_reads_as(
        "sgd param_dtype=bfloat16 grad_dtype=FP16 state_dtype=torch.bfloat16 master=off",
        "sgd param_dtype=bf16 grad_dtype=f16 state_dtype=bf16 master=none");
    assert_reads_as("sgd ema=None param_dtype=fp32 grad_dtype=float32",
                    "sgd ema=off param_dtype=f32 grad_dtype=f32");
    ck_assert(talweg_are_synonyms("Half", "f16") && talweg_are_synonyms("mine", "MINE"));
    ck_assert(!talweg_are_synonyms("bf16", "f16") && !talweg_are_synonyms(NULL, "f16"));
}
END_TEST

START_TEST(a_solver_knows_the_same_synonyms)
{
    talweg_solver *solver;
    REFUSED(talweg_solver_create(&solver, test_device(), "lbfgs lower_bound=0", 2), TALWEG_INVALID,
            "lbfgs: use lower in");
    OK(talweg_solver_create(&solver, test_device(), "lbfgs dtype=f32", 2));
    talweg_solver_destroy(solver);
}
END_TEST

#ifdef HAS_COMMA_LOCALE
START_TEST(a_locale_with_a_decimal_comma_makes_no_difference)
{
    test_device();
    setenv("LOCPATH", LOCALE_DIR, 1);
    ck_assert_msg(setlocale(LC_ALL, "comma"), "run this through ctest, which builds the locale");
    unsetenv("LOCPATH");
    assert_reads_as(CLEAN, CLEAN);
    talweg_optimizer *opt;
    REFUSED(talweg_optimizer_create(&opt, test_device(), "sgd lr=0,5"), TALWEG_INVALID, "comma");
    single model = new_single("sgd lr=0.5", NULL, 1);
    step_with(model, FLOATS(1));
    ASSERT_ROLE_IS(model.w, "param", -0.5, 0);
    talweg_optimizer_destroy(model.opt);
    ck_assert_str_eq(localeconv()->decimal_point, ",");
}
END_TEST
#endif

START_TEST(a_bad_spec_is_refused_with_its_cause_and_remedy)
{
    static const struct {
        const char *spec, *words;
    } cases[] = {
        {"", "a spec begins with a rule"},
        {"lr=0.1", "a spec begins with a rule"},
        {"adamw(lr=0.1)", "as in \"adamw lr=3e-4\""},
        {"adma", "unknown rule \"adma\" (rules: sgd,"},
        {"adam bta1=0.9", "adam: unknown option \"bta1\" (options: beta1, beta2,"},
        {"adam learning_rate=0.1", "adam: use lr in place of \"learning_rate\""},
        {"adam WD=0.1", "adam: use weight_decay in"},
        {"adam warmup=10", "adam: use warmup_steps in"},
        {"adam max_grad_norm=1", "adam: use clip_norm in"},
        {"adam lower=0", "adam: use lower_bound in"},
        {"prodigy decouple=true", "prodigy: use decoupled_weight_decay in"},
        {"prodigy use_bias_correction=true", "prodigy: use bias_correction in"},
        {"sgd beta_1=0.9", "sgd: unknown option \"beta_1\""},
        {"adam state_dtype=float16", "give f32 or bf16 or q8 or q4"},
        {"adam betas=(0.9, 0.999)", "unknown option \"betas\""},
        {"adam %s%n=1", "unknown option \"%s%n\""},
        {"adam lr=0.1 LR=0.2", "lr is given twice"},
        {"adam lr", "write lr=VALUE"},
        {"adam lr=", "lr has no value"},
        {"adam lr= beta1=0.8", "lr has no value"},
        {"adam lr 0.1", "lr has no value"},
        {"adam lr=0.1;beta1=0.8", "separate options with spaces or commas"},
        {"adam lr=0.1; beta1=0.8", "lr cannot be \"0.1;\""},
        {"adam lr=0,001", "write it as in 0.001"},
        {"adam warmup_steps=10,000", "warmup_steps has a comma"},
        {"adam lr=1e-3f", "lr cannot be \"1e-3f\""},
        {"adam lr=-1e-3", "lr cannot be \"-1e-3\"; give a number in [0, inf)"},
        {"adam lr=nan", "give a number in [0, inf)"},
        {"adam lr=inf", "give a number in [0, inf)"},
        {"adam lr=1e39", "fp32 ends at 3.4e38"},
        {"adam beta1=1", "give a number in [0, 1)"},
        {"adam ema=-1", "give a number in [0, 1) or off"},
        {"adam warmup_steps=1.5", "give a whole number"},
        {"adam amsgrad=1", "give false or true"},
        {"adam state_dtype=int8", "give f32 or bf16 or q8 or q4"},
        {"adam lower_bound=1 upper_bound=0", "lower_bound is above upper_bound"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        talweg_optimizer *opt;
        REFUSED(talweg_optimizer_create(&opt, test_device(), cases[i].spec), TALWEG_INVALID,
                cases[i].words);
        ck_assert_ptr_null(opt);
    }
}
END_TEST

START_TEST(an_endless_spec_is_refused)
{
    static char spec[100000];
    talweg_optimizer *opt;
    memset(spec, 'a', sizeof spec - 1);
    REFUSED(talweg_optimizer_create(&opt, test_device(), spec), TALWEG_INVALID, "unknown rule");
    spec[snprintf(spec, sizeof spec, "sgd")] = ' ';
    REFUSED(talweg_optimizer_create(&opt, test_device(), spec), TALWEG_INVALID, "65536 bytes");
}
END_TEST

START_TEST(numbers_survive_a_spec_exactly)
{
    const double rates[] = {0, 0.1, 1.0 / 3, 0x1.0000000000001p-20, 1e-30, 3e38};
    talweg_optimizer *opt = new_optimizer("sgd");
    for (size_t i = 0; i < COUNT(rates); i++) {
        OK(talweg_set(opt, NULL, "lr", rates[i]));
        talweg_optimizer *copy = new_optimizer(spec_of(opt, NULL));
        ck_assert_double_eq(option_of(copy, NULL, "lr"), rates[i]);
        talweg_optimizer_destroy(copy);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

START_TEST(every_option_of_every_rule_reads_as_listed_and_can_be_set_back)
{
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        talweg_optimizer *opt = new_optimizer(rule->name);
        talweg_option option;
        size_t count = 0;
        for (; talweg_option_at(&option, rule, count); count++) {
            const double value = option_of(opt, NULL, option.name);
            if (strcmp(option.name, "lookahead") != 0) /* reads as the momentum that it follows */
                ck_assert_double_eq(value, option.initial);
            ck_assert_msg(option.help && *option.help, "%s has no help", option.name);
            OK(talweg_set(opt, NULL, option.name, value));
        }
        ck_assert_uint_gt(count, 0);
        const char *spec = spec_of(opt, NULL);
        assert_reads_as(spec, spec);
        talweg_optimizer_destroy(opt);
    }
}
END_TEST

void add_spec_tests(Suite *suite)
{
    TCase *specs = add_case(suite, "specs", "");
    tcase_add_test(specs, case_commas_and_spaces_make_no_difference);
    tcase_add_test(specs, other_libraries_words_read_as_ours);
    tcase_add_test(specs, a_solver_knows_the_same_synonyms);
#ifdef HAS_COMMA_LOCALE
    tcase_add_test(specs, a_locale_with_a_decimal_comma_makes_no_difference);
#endif
    tcase_add_test(specs, a_bad_spec_is_refused_with_its_cause_and_remedy);
    tcase_add_test(specs, an_endless_spec_is_refused);
    tcase_add_test(specs, numbers_survive_a_spec_exactly);
    tcase_add_test(specs, every_option_of_every_rule_reads_as_listed_and_can_be_set_back);
}
