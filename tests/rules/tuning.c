/* An elementwise rule gives the same bits however its kernel walks memory. */
#include <stdlib.h>

#include "rules/recipes.h"

/* Several tiles of every tuning, and a last vector that is part full. */
enum {
    SIZE = 16384 + 4096 + 7
};

static talweg_optimizer *train(const char *tuning)
{
    OK(talweg_device_tune(test_device(), tuning));
    talweg_optimizer *opt = new_optimizer("sgd");
    for (size_t i = 0; recipe_at(i); i++) {
        recipe entry = *recipe_at(i);
        entry.shape[0] = SIZE;
        if (rule_named(entry.rule)->driver <= TALWEG_SCHEDULE_FREE)
            add_recipe(opt, &entry);
    }
    OK(talweg_allocate(opt));
    write_start(opt);
    for (int step = 1; step <= 7; step++) {
        write_gradients(opt, step);
        OK(talweg_step(opt));
    }
    return opt;
}

static void assert_same_roles(talweg_tensor *tensor, talweg_tensor *twin)
{
    const char *role;
    for (size_t i = 0; (role = talweg_role_at(tensor, i)); i++) {
        float *actual = read_role(tensor, role), *expected = read_role(twin, role);
        ASSERT_SAME_BITS(actual, expected, role_size(tensor, role));
        free(actual);
        free(expected);
    }
}

static void assert_same_as_cpu(const char *tuning)
{
    talweg_optimizer *cpu = train("cpu"), *tuned = train(tuning);
    for (size_t i = 0; talweg_tensor_at(cpu, i); i++)
        assert_same_roles(talweg_tensor_at(tuned, i), talweg_tensor_at(cpu, i));
    talweg_optimizer_destroy(cpu);
    talweg_optimizer_destroy(tuned);
}

START_TEST(both_profiles_give_the_same_bits)
{
    assert_same_as_cpu("gpu");
}
END_TEST

static const char *const tunings[] = {
    "cpu width=8 vectors=2",
    "gpu width=16 group_size=8 vectors=1",
    "cpu width=4 group_size=2 vectors=64",
};

START_TEST(any_tuning_gives_the_same_bits)
{
    assert_same_as_cpu(tunings[_i]);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_test(add_case(suite, "profiles", NULL), both_profiles_give_the_same_bits);
    tcase_add_loop_test(add_case(suite, "tunings", "large"), any_tuning_gives_the_same_bits, 0,
                        COUNT(tunings));
}
