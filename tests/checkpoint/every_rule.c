/* Any rule and format: 3 steps, a save, a load in a new process and 3 steps are 6 steps. */
#include <stdio.h>

#include "checkpoint/runs.h"

static const char *const formats[] = {
    "",
    "param_dtype=bf16 state_dtype=q8",
    "state_dtype=q4",
    "param_dtype=f16 grad_dtype=f16 state_dtype=bf16",
    "param_dtype=bf16 grad_dtype=bf16 master=none state_dtype=bf16",
};

static talweg_optimizer *new_run(int index)
{
    const talweg_rule *rule = talweg_rule_at(NULL, index / COUNT(formats));
    char spec[256];
    snprintf(spec, sizeof spec, "%s %s", rule->name, formats[index % COUNT(formats)]);
    talweg_optimizer *opt = new_optimizer(spec);
    if (rule->driver == TALWEG_ORTHOGONAL)
        OK(talweg_configure(opt, NULL, "matrices=stack"));
    OK(talweg_add_tensor(NULL, opt, "matrix", 2, (const size_t[]){9, 21}, NULL));
    OK(talweg_add_tensor(NULL, opt, "stack", 3, (const size_t[]){2, 1, 5}, NULL));
    OK(talweg_add_group(opt, "vectors", rule->driver == TALWEG_ORTHOGONAL ? "adamw" : ""));
    add_vector(opt, "vector", 33, "vectors");
    OK(talweg_allocate(opt));
    return opt;
}

static talweg_optimizer *first_half(int index)
{
    talweg_optimizer *opt = new_run(index);
    randomise(opt, "param", 0);
    train(opt, 1, 3);
    return opt;
}

static void save_first_half(int index)
{
    OK(talweg_save(first_half(index), RUN));
}

START_TEST(a_resumed_run_has_the_same_bits)
{
    await_success(start_process(save_first_half, _i));
    talweg_optimizer *resumed = new_run(_i), *unbroken = first_half(_i);
    OK(talweg_load(resumed, RUN));
    train(resumed, 4, 6);
    train(unbroken, 4, 6);
    assert_same_run(resumed, unbroken);
    talweg_optimizer_destroy(resumed);
    talweg_optimizer_destroy(unbroken);
}
END_TEST

void add_tests(Suite *suite)
{
    int rules = 0;
    while (talweg_rule_at(NULL, rules))
        rules++;
    tcase_add_loop_test(add_folder_case(suite, "every rule", ""), a_resumed_run_has_the_same_bits,
                        0, rules * (int)COUNT(formats));
}
