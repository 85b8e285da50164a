/* What a rank holds, and what it sends. */
#include <math.h>
#include <stdio.h>

#include "shard/parts.h"
#include "shard/spy.h"

enum {
    WIDTH = 768,
    VOCABULARY = 50257,
    GPT2_TENSORS = 148,
    GPT2_PARAMETERS = 124439808
};

static void add_matrix(talweg_optimizer *opt, size_t rows, size_t columns, size_t *count)
{
    char name[16];
    snprintf(name, sizeof name, "%zu", (*count)++);
    OK(talweg_add_tensor(NULL, opt, name, 2, (size_t[]){rows, columns}, NULL));
}

static void add_bias(talweg_optimizer *opt, size_t length, const char *group, size_t *count)
{
    char name[16];
    snprintf(name, sizeof name, "%zu", (*count)++);
    add_vector(opt, name, length, group);
}

static void add_gpt2(talweg_optimizer *opt, const char *vectors)
{
    static const size_t block[][2] = {{1, 3}, {1, 1}, {1, 4}, {4, 1}};
    size_t count = 0;
    add_matrix(opt, VOCABULARY, WIDTH, &count);
    add_matrix(opt, 1024, WIDTH, &count);
    for (size_t i = 0; i < 12 * COUNT(block); i++) {
        const size_t *shape = block[i % COUNT(block)];
        add_matrix(opt, shape[0] * WIDTH, shape[1] * WIDTH, &count);
        add_bias(opt, shape[1] * WIDTH, vectors, &count);
        add_bias(opt, WIDTH, vectors, &count);
    }
    add_bias(opt, WIDTH, vectors, &count);
    add_bias(opt, WIDTH, vectors, &count);
}

static double bytes_of(talweg_optimizer *opt, const char *role)
{
    uint64_t bytes;
    OK(talweg_memory(&bytes, opt, role));
    return (double)bytes;
}

static double state_of(talweg_optimizer *opt)
{
    return bytes_of(opt, NULL) - bytes_of(opt, "param") - bytes_of(opt, "grad") -
           bytes_of(opt, "tables") - bytes_of(opt, "scratch");
}

static twins plan_gpt2(const char *spec, const char *vectors)
{
    twins pair = {new_optimizer(spec), new_optimizer(spec)};
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, NULL));
    FOR_BOTH (pair) {
        if (vectors)
            OK(talweg_add_group(opt, "vectors", vectors));
        add_gpt2(opt, vectors ? "vectors" : NULL);
    }
    return pair;
}

START_TEST(a_rank_holds_its_share_of_the_state_of_gpt2)
{
    static const struct {
        const char *spec;
        double bytes; /* of state, for a parameter */
    } rows[] = {{"adamw", 8}, {"adamw ema=0.9 param_dtype=bf16 state_dtype=q8", 8.25}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        twins pair = plan_gpt2(rows[i].spec, NULL);
        /* Shares are rounded up to 32 elements, and the last rank gets what is left. */
        const double share = (double)GPT2_PARAMETERS / rank_count;
        const double slack = 32.0 * rank_count * GPT2_TENSORS;
        ck_assert_double_eq_tol(state_of(pair.sharded) / rows[i].bytes, share, slack);
        /* The mean gradient of its share comes on top of its own. */
        ck_assert_double_eq_tol(bytes_of(pair.sharded, "grad") / 4, GPT2_PARAMETERS + share, slack);
        destroy_twins(pair);
    }
}
END_TEST

START_TEST(whole_tensors_balance_to_within_one)
{
    const double embedding = (double)VOCABULARY * WIDTH;
    const struct {
        const char *spec, *vectors;
        double largest; /* the state of one tensor, in bytes */
    } rows[] = {{"lamb", NULL, 8 * embedding},
                {"lars", NULL, 4 * embedding},
                {"muon", "adamw", 4 * embedding},
                {"adafactor", NULL, 4 * (VOCABULARY + WIDTH)}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        twins pair = plan_gpt2(rows[i].spec, rows[i].vectors);
        ck_assert_double_eq_tol(state_of(pair.sharded), state_of(pair.alone) / rank_count,
                                rows[i].largest);
        destroy_twins(pair);
    }
}
END_TEST

START_TEST(a_step_sends_each_gradient_and_parameter_once_in_bounded_buckets)
{
    twins pair = new_twins("adamw lr=0.01 param_dtype=bf16 grad_dtype=bf16 state_dtype=q8", NULL);
    size_t padded = 0;
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(pair.sharded, i)); i++)
        padded += 32 * rank_count * (size_t)ceil(role_size(tensor, "param") / (32.0 * rank_count));
    spy_take_traffic();
    take_steps(&pair, 1);
    const traffic sent = spy_take_traffic();
    ck_assert_uint_eq(sent.reduced, 4 * padded);
    ck_assert_uint_eq(sent.gathered, 2 * padded);
    ck_assert_uint_le(sent.largest, rank_count * 65536);
    destroy_twins(pair);
}
END_TEST

void add_memory_tests(Suite *suite)
{
    TCase *tests = add_case(suite, "memory", "basic");
    tcase_add_test(tests, a_rank_holds_its_share_of_the_state_of_gpt2);
    tcase_add_test(tests, whole_tensors_balance_to_within_one);
    tcase_add_test(add_case(suite, "traffic", ""),
                   a_step_sends_each_gradient_and_parameter_once_in_bounded_buckets);
}
