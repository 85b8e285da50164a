/* Every rule with narrow state, beside itself in fp32, on gradients that are hard for a block. */
#include <math.h>

#include "support/fixture.h"

enum {
    COLUMNS = 16,     /* a block: each column's gradients are 4 times smaller than the last's */
    NEAR_COLUMNS = 6, /* within the range of q8 */
    Q4_NEAR_COLUMNS = 2,
    ROWS = 16,
    ELEMENTS = ROWS * COLUMNS,
    STEPS = 400
};

typedef struct {
    double longest_step[ELEMENTS];
    double path[COLUMNS];
} journey;

/* Rows take turns at noise, a mean above its noise, rare bursts, and falling silent. */
static float gradient_at(size_t element, int step, uint64_t *seed)
{
    const float noise = random_float(seed);
    const float kinds[] = {noise, 1 + 0.3F * noise, step % 50 == 0 ? 1 + noise / 2 : 0,
                           step < 20 ? noise : 0};
    return ldexpf(kinds[element / COLUMNS % COUNT(kinds)], -2 * (int)(element % COLUMNS));
}

/* With `every_slot`, each option that a slot waits for is on. */
static single new_model(const talweg_rule *rule, bool every_slot, const char *state)
{
    talweg_optimizer *opt = new_optimizer(rule->name);
    OK(talweg_configure(opt, NULL, state));
    for (const talweg_slot *slot = rule->slots; every_slot && slot && slot->name; slot++)
        for (const talweg_option *o = rule->options; slot->needs && o->name; o++)
            if (strcmp(o->name, slot->needs) == 0)
                OK(talweg_set(opt, NULL, o->name, o->kind == TALWEG_BOOLEAN ? 1 : 0.9));
    talweg_tensor *w;
    OK(talweg_add_tensor(&w, opt, "w", 2, (size_t[]){ROWS, COLUMNS}, NULL));
    OK(talweg_allocate(opt));
    return (single){opt, w};
}

static journey travel(const talweg_rule *rule, bool every_slot, const char *state)
{
    const single model = new_model(rule, every_slot, state);
    journey j = {0};
    uint64_t seed = 7;
    float before[ELEMENTS] = {0}, after[ELEMENTS], grad[ELEMENTS];
    for (int step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < ELEMENTS; i++)
            grad[i] = gradient_at(i, step, &seed);
        step_with(model, grad);
        OK(talweg_read(model.w, "param", after, ELEMENTS));
        for (size_t i = 0; i < ELEMENTS; i++) {
            const double length = fabs((double)after[i] - before[i]);
            j.longest_step[i] = fmax(j.longest_step[i], length);
            j.path[i % COLUMNS] += length;
            before[i] = after[i];
        }
    }
    OK(talweg_wait(model.opt));
    talweg_optimizer_destroy(model.opt);
    return j;
}

/* An orthogonal matrix mixes its columns, so the tiny ones take on the others' rounding. */
static size_t yardstick_of(const talweg_rule *rule, size_t i)
{
    const bool is_mixed = rule->driver == TALWEG_ORTHOGONAL && i % COLUMNS >= NEAR_COLUMNS;
    return is_mixed ? i - i % COLUMNS + NEAR_COLUMNS - 1 : i;
}

/* q4 rounds a small value up to the least level of its block now and then. */
static double longest_in_block(const journey *j, size_t i)
{
    double longest = 0;
    for (size_t k = i - i % COLUMNS; k < i - i % COLUMNS + COLUMNS; k++)
        longest = fmax(longest, j->longest_step[k]);
    return longest;
}

static void compare(const talweg_rule *rule, bool every_slot)
{
    const char *const states[] = {"state_dtype=bf16", "state_dtype=q8", "state_dtype=q4"};
    const journey wide = travel(rule, every_slot, "state_dtype=f32");
    for (size_t k = 0; k < COUNT(states); k++) {
        const journey narrow = travel(rule, every_slot, states[k]);
        const bool is_q4 = strstr(states[k], "q4");
        for (size_t i = 0; i < ELEMENTS; i++)
            ck_assert_msg(narrow.longest_step[i] <=
                              3 * (is_q4 ? longest_in_block(&wide, i)
                                         : wide.longest_step[yardstick_of(rule, i)]),
                          "%s %s blows up: element %zu took a step of %g, and in fp32 %g",
                          rule->name, states[k], i, narrow.longest_step[i], wide.longest_step[i]);
        for (size_t i = 0; i < (is_q4 ? Q4_NEAR_COLUMNS : NEAR_COLUMNS); i++)
            ck_assert_msg(narrow.path[i] > wide.path[i] / 1.5 &&
                              narrow.path[i] < wide.path[i] * 1.5,
                          "%s %s: column %zu travelled %g, and in fp32 %g", rule->name, states[k],
                          i, narrow.path[i], wide.path[i]);
    }
}

START_TEST(narrow_state_neither_blows_up_nor_stalls)
{
    const talweg_rule *rule = talweg_rule_at(NULL, _i);
    compare(rule, false);
    bool has_optional_slots = false;
    for (const talweg_slot *slot = rule->slots; slot && slot->name; slot++)
        has_optional_slots |= slot->needs != NULL;
    if (has_optional_slots)
        compare(rule, true);
}
END_TEST

void add_tests(Suite *suite)
{
    for (int i = 0; talweg_rule_at(NULL, i); i++)
        tcase_add_loop_test(add_case(suite, talweg_rule_at(NULL, i)->name, ""),
                            narrow_state_neither_blows_up_nor_stalls, i, i + 1);
}
