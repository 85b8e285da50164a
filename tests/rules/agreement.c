/* Every rule and option against float64 values made elsewhere. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "rules/recipes.h"
#include "rules/suites.h"

/* What Muon's orthogonal matrix may be off by. Its iterations magnify rounding by up to their slope
 * at 0, which is 3.4445^5. PyTorch's are in bf16, and good to a few per cent. SOAP's bases add
 * gradients of 64 to those of 2^-7, whose steps then take on the large ones' rounding. */
static double matrix_error(const recipe *entry)
{
    if (rule_named(entry->rule)->driver == TALWEG_ROTATED && entry->rank > 1)
        return 0x1p13 * FLT_EPSILON;
    if (rule_named(entry->rule)->driver != TALWEG_ORTHOGONAL)
        return 0;
    return strcmp(entry->source, "bf16") == 0 ? 0.02 : 485 * FLT_EPSILON;
}

/* A few roundings in a step, which add up as a random walk. The unit is an ulp of the largest size
 * that the element has had. */
static double tolerance(const reference *expected, size_t sample, double step_error)
{
    return 4 * sqrt(expected->step) * (FLT_EPSILON * expected->peaks[sample] + step_error);
}

static size_t count_misses(talweg_optimizer *opt, size_t index, const recipe *entry,
                           const reference *expected)
{
    talweg_tensor *tensor = talweg_tensor_at(opt, index);
    double lr;
    OK(talweg_get(&lr, opt, talweg_tensor_group(tensor), "lr"));
    const double step_error = strcmp(expected->role, "param") == 0 ? lr * matrix_error(entry) : 0;
    const size_t size = role_size(tensor, expected->role);
    const size_t samples = size < SAMPLES ? size : SAMPLES;
    float *values = read_role(tensor, expected->role);
    size_t misses = 0;
    for (size_t i = 0; i < samples; i++) {
        const size_t element = i ? i * (size - 1) / (samples - 1) : 0;
        if (fabs(values[element] - expected->values[i]) <= tolerance(expected, i, step_error))
            continue;
        fprintf(stderr, "%s, step %d: %s[%zu] is %.9g, not %.9g within %.2g\n",
                talweg_tensor_name(tensor), expected->step, expected->role, element,
                values[element], expected->values[i], tolerance(expected, i, step_error));
        misses++;
    }
    free(values);
    return misses;
}

static size_t count_tensors(const talweg_optimizer *opt)
{
    size_t count = 0;
    while (talweg_tensor_at(opt, count))
        count++;
    return count;
}

static size_t follow_recipes(talweg_optimizer *opt, size_t first)
{
    size_t misses = 0;
    const recipe *leader = recipe_at(first);
    for (int step = 1; step <= leader->references[leader->reference_count - 1].step; step++) {
        write_gradients(opt, step);
        OK(talweg_step(opt));
        for (size_t i = 0; talweg_tensor_at(opt, i); i++) {
            const recipe *entry = recipe_at(first + i);
            for (size_t k = 0; k < entry->reference_count; k++)
                if (entry->references[k].step == step)
                    misses += count_misses(opt, i, entry, &entry->references[k]);
        }
    }
    OK(talweg_wait(opt));
    return misses;
}

START_TEST(every_recipe_follows_its_float64_reference)
{
    size_t misses = 0;
    for (size_t first = 0; recipe_at(first);) {
        talweg_optimizer *opt = new_recipe_optimizer(first);
        misses += follow_recipes(opt, first);
        first += count_tensors(opt);
        talweg_optimizer_destroy(opt);
    }
    ck_assert_uint_eq(misses, 0);
}
END_TEST

static bool has_recipe_at_defaults(const talweg_rule *rule)
{
    for (size_t i = 0; recipe_at(i); i++)
        if (strcmp(recipe_at(i)->spec, rule->name) == 0)
            return true;
    return false;
}

static bool has_recipe_with(const talweg_rule *rule, const talweg_option *option)
{
    char setting[64];
    snprintf(setting, sizeof setting, " %s=", option->name);
    for (size_t i = 0; recipe_at(i); i++)
        if (rule_named(recipe_at(i)->rule)->source == rule->source &&
            strstr(recipe_at(i)->spec, setting))
            return true;
    return false;
}

START_TEST(every_rule_and_option_has_a_recipe)
{
    const talweg_rule *rule;
    for (size_t i = 0; (rule = talweg_rule_at(NULL, i)); i++) {
        ck_assert_msg(has_recipe_at_defaults(rule), "no recipe is plain \"%s\"", rule->name);
        for (const talweg_option *option = rule->options; option->name; option++)
            ck_assert_msg(has_recipe_with(rule, option), "no recipe sets %s of %s", option->name,
                          rule->name);
    }
}
END_TEST

static void drop_every_eps(talweg_optimizer *opt)
{
    for (size_t i = 0; talweg_tensor_at(opt, i); i++)
        for (const talweg_option *option = rule_named(recipe_at(i)->rule)->options; option->name;
             option++)
            if (strncmp(option->name, "eps", 3) == 0)
                OK(talweg_set(opt, talweg_tensor_group(talweg_tensor_at(opt, i)), option->name, 0));
}

/* Each gradient holds for a while, so that a variance can cancel, and then stops. To Prodigy
 * that would be a slope without end, so prodigy.c gives it a minimum instead. */
static void run_ordinary_gradient(float gradient, bool with_eps)
{
    talweg_optimizer *opt = new_recipe_optimizer(0);
    OK(talweg_set(opt, NULL, "ns_steps", 1)); /* the later ones see a matrix of norm about 1 */
    if (!with_eps)
        drop_every_eps(opt);
    for (int phase = 0; phase < 2; phase++) {
        for (size_t i = 0; talweg_tensor_at(opt, i); i++)
            fill_role(talweg_tensor_at(opt, i), "grad", phase == 0 ? gradient : 0);
        /* PoCL slows down with the length of its queue. */
        for (int round = 0; round < (phase == 0 ? 16 : 1); round++) {
            for (int step = 0; step < 10; step++)
                OK(talweg_step(opt));
            ck_assert_msg(talweg_wait(opt) == TALWEG_OK, "gradient %g, %s eps: %s", gradient,
                          with_eps ? "with" : "without", talweg_last_error());
        }
    }
    talweg_optimizer_destroy(opt);
}

START_TEST(the_guard_never_trips_on_ordinary_gradients)
{
    /* The squares of the small ones are barely normal, denormal and 0. */
    const float gradients[] = {0, 0.3F, -1e6F, 4e-18F, 1e-20F, -1e-30F, 1e-42F};
    for (size_t i = 0; i < COUNT(gradients); i++) {
        run_ordinary_gradient(gradients[i], true);
        run_ordinary_gradient(gradients[i], false);
    }
}
END_TEST

void add_agreement_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "agreement", NULL);
    tcase_add_test(tests, every_recipe_follows_its_float64_reference);
    tcase_add_test(tests, every_rule_and_option_has_a_recipe);
    tcase_add_test(tests, the_guard_never_trips_on_ordinary_gradients);
}
