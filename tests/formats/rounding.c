/* Stochastic rounding: unbiased, independent, and the same however a kernel walks memory. */
#include <math.h>
#include <stdlib.h>

#include "formats/narrow.h"

enum {
    DRAWS = 1 << 16,
    BLOCK = 16
};

static uint16_t first[DRAWS], second[DRAWS];

/* Within 4.5 standard errors, which chance passes once in 150,000 times. */
static void assert_share(size_t hits, size_t draws, double chance)
{
    const double error = sqrt(chance * (1 - chance) / (double)draws);
    ck_assert_double_eq_tol((double)hits / (double)draws, chance, 4.5 * error);
}

static size_t count_of(const uint16_t *patterns, unsigned pattern)
{
    size_t count = 0;
    for (size_t i = 0; i < DRAWS; i++)
        count += patterns[i] == pattern;
    return count;
}

/* Moves every parameter `share` of the way from `pattern` to the next one. */
static void round_between(talweg_optimizer *opt, format f, unsigned pattern, double share)
{
    for (size_t i = 0; talweg_tensor_at(opt, i); i++) {
        talweg_tensor *tensor = talweg_tensor_at(opt, i);
        fill_role(tensor, "param", value_of(f, pattern));
        fill_role(tensor, "grad", value_of(f, pattern) - value_of(f, pattern + 1));
    }
    OK(talweg_set(opt, NULL, "lr", share));
    OK(talweg_step(opt));
}

START_TEST(a_value_goes_up_as_often_as_it_is_near_the_upper_neighbour)
{
    const format f = formats[_i];
    /* For f16: from 0, among the subnormals, and across their border. */
    const unsigned starts[FORMATS][6] = {
        [BF16] = {0x3F80, 0x3F7F, 0xBF80, 0x1234, 0x7F7E, 0xC2FF},
        [F16] = {0x3C00, 0xFBFE, 0x0000, 0x8123, 0x03FF, 0x0400},
    };
    const double shares[] = {0x1p-10, 0.1, 0.5, 0.75, 0.999};
    const single model = new_narrow(f, "master=none", DRAWS);
    for (size_t i = 0; i < COUNT(starts[0]); i++)
        for (size_t k = 0; k < COUNT(shares); k++) {
            const unsigned start = starts[_i][i];
            round_between(model.opt, f, start, shares[k]);
            read_patterns(first, model.w, "param");
            ck_assert_uint_eq(count_of(first, start) + count_of(first, start + 1), DRAWS);
            assert_share(count_of(first, start + 1), DRAWS, shares[k]);
        }
    talweg_optimizer_destroy(model.opt);
}
END_TEST

static size_t disagreements(const uint16_t *a, const uint16_t *b, size_t count)
{
    size_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += a[i] != b[i];
    return sum;
}

/* To 1.00390625, which is halfway. */
static void toss(uint16_t *out, talweg_tensor *tensor, talweg_optimizer *opt)
{
    round_between(opt, formats[BF16], 0x3F80, 0.5);
    read_patterns(out, tensor, "param");
    assert_share(count_of(out, 0x3F81), DRAWS, 0.5);
}

/* Elements of one block get their bits from one hash. */
static void assert_lanes_independent(const uint16_t *patterns)
{
    for (size_t a = 0; a < BLOCK; a++)
        for (size_t b = 0; b < a; b++) {
            size_t count = 0;
            for (size_t i = 0; i < DRAWS; i += BLOCK)
                count += patterns[i + a] != patterns[i + b];
            assert_share(count, DRAWS / BLOCK, 0.5);
        }
}

START_TEST(tensors_steps_seeds_and_neighbours_round_independently)
{
    talweg_optimizer *opt = new_narrow_optimizer(formats[BF16], "master=none");
    talweg_tensor *a = add_vector(opt, "a", DRAWS, NULL), *b = add_vector(opt, "b", DRAWS, NULL);
    OK(talweg_allocate(opt));
    toss(first, a, opt);
    read_patterns(second, b, "param");
    assert_share(count_of(second, 0x3F81), DRAWS, 0.5);
    assert_share(disagreements(first, second, DRAWS), DRAWS, 0.5);
    assert_lanes_independent(first);
    for (size_t lag = 1; lag <= DRAWS / 4; lag *= 2)
        assert_share(disagreements(first, first + lag, DRAWS - lag), DRAWS - lag, 0.5);

    toss(second, a, opt);
    assert_share(disagreements(first, second, DRAWS), DRAWS, 0.5);
    for (int seed = 0; seed < 2; seed++) {
        OK(talweg_set_steps(a, 0));
        OK(talweg_set(opt, NULL, "seed", seed));
        toss(second, a, opt);
        if (seed == 0)
            ck_assert_uint_eq(disagreements(first, second, DRAWS), 0);
        else
            assert_share(disagreements(first, second, DRAWS), DRAWS, 0.5);
    }
    talweg_optimizer_destroy(opt);
}
END_TEST

static const struct {
    const char *spec, *tuning;
} walks[] = {
    {"sgd lr=0.01 param_dtype=bf16 grad_dtype=bf16 master=none", "gpu group_size=8 vectors=1"},
    {"sgd lr=0.01 param_dtype=f16 grad_dtype=f16 master=none", "cpu width=8 vectors=2"},
    {"adamw param_dtype=bf16 grad_dtype=bf16 state_dtype=q8 master=none", "cpu group_size=4"},
    {"adamw param_dtype=bf16 grad_dtype=bf16 state_dtype=q4 zero_grad=true", "cpu group_size=4"},
    {"adamw state_dtype=q4", "gpu width=8 group_size=16"},
};

/* A neighbour in the bank moves the tensor, which must not change its bits either. */
static single train(const char *spec, const char *tuning, size_t neighbour)
{
    const size_t count = 40001;
    OK(talweg_device_tune(test_device(), tuning));
    talweg_optimizer *opt = new_optimizer(spec);
    add_vector(opt, "neighbour", neighbour, NULL);
    const single model = {opt, add_vector(opt, "w", count, NULL)};
    OK(talweg_allocate(opt));
    uint64_t seed = 3;
    for (int step = 0; step < 5; step++) {
        float *values = random_floats(&seed, count);
        step_with(model, values);
        free(values);
    }
    return model;
}

START_TEST(every_profile_and_tuning_gives_the_same_bits)
{
    const single expected = train(walks[_i].spec, "cpu", 0);
    ck_assert_float_ne(read_first(expected.w, "param"), 0);
    const char *const others[] = {"gpu", walks[_i].tuning};
    for (size_t k = 0; k < COUNT(others); k++) {
        const single model = train(walks[_i].spec, others[k], 77);
        const char *role;
        for (size_t i = 0; (role = talweg_role_at(model.w, i)); i++) {
            float *a = read_role(model.w, role), *b = read_role(expected.w, role);
            ASSERT_SAME_BITS(a, b, role_size(model.w, role));
            free(a);
            free(b);
        }
        talweg_optimizer_destroy(model.opt);
    }
    talweg_optimizer_destroy(expected.opt);
}
END_TEST

/* The expected values are from release 0.1.0, whose saved runs must go on as they would have. */
START_TEST(the_random_bits_stay_the_same_in_every_release)
{
    static const float expected[][8] = {
        {0x1.4cp-1F, 0x1.4ep-1F, 0x1.4cp-1F, 0x1.5p-1F, 0x1.4ep-1F, 0x1.4cp-1F, 0x1.4ap-1F,
         0x1.5p-1F},
        {0x1.6p-1F, 0x1.4p-1F, 0x1.2p-1F, 0x1.4p-1F, 0x1.4p-1F, 0x1.4p-1F, 0x1.6p-1F, 0x1.6p-1F}};
    const single model = new_single(_i ? "sgdm state_dtype=q8" : "sgdm state_dtype=bf16", NULL, 8);
    fill_role(model.w, "grad", 1);
    for (int step = 0; step < 10; step++)
        OK(talweg_step(model.opt));
    ASSERT_ROLE(model.w, "exp_avg", expected[_i], 0);
    talweg_optimizer_destroy(model.opt);
}
END_TEST

void add_tests(Suite *suite)
{
    tcase_add_loop_test(add_case(suite, "released", NULL),
                        the_random_bits_stay_the_same_in_every_release, 0, 2);
    TCase *chance = add_case(suite, "chance", "");
    tcase_add_loop_test(chance, a_value_goes_up_as_often_as_it_is_near_the_upper_neighbour, 0,
                        FORMATS);
    tcase_add_test(chance, tensors_steps_seeds_and_neighbours_round_independently);
    tcase_add_loop_test(chance, every_profile_and_tuning_gives_the_same_bits, 0, COUNT(walks));
}
