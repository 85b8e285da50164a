#include "shard/twins.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

talweg_tensor *tensor_named(const talweg_optimizer *opt, const char *name)
{
    talweg_tensor *tensor;
    OK(talweg_find_tensor(&tensor, opt, name));
    return tensor;
}

/* "big" is longer than a checkpoint's chunk, and the vectors are too short for every rank. */
void add_model(talweg_optimizer *opt, const char *other_group)
{
    OK(talweg_add_tensor(NULL, opt, "tall", 2, (size_t[]){1009, 3}, NULL));
    add_vector(opt, "bias", 37, other_group);
    OK(talweg_add_tensor(NULL, opt, "big", 2, (size_t[]){13, 20501}, NULL));
    add_vector(opt, "empty", 0, other_group);
    OK(talweg_add_tensor(NULL, opt, "small", 2, (size_t[]){5, 7}, NULL));
    OK(talweg_add_tensor(NULL, opt, "scalar", 0, NULL, other_group));
    OK(talweg_add_tensor(NULL, opt, "wide", 2, (size_t[]){9, 5471}, NULL));
}

void write_params(talweg_optimizer *opt, bool alone)
{
    uint64_t seed = alone ? 0 : my_rank;
    talweg_tensor *tensor;
    for (size_t i = 0; (tensor = talweg_tensor_at(opt, i)); i++) {
        float *values = random_floats(&seed, role_size(tensor, "param"));
        write_role(tensor, "param", values);
        free(values);
    }
}

void set_samples(twins *pair, const uint64_t *samples)
{
    memcpy(pair->samples, samples, rank_count * sizeof *samples);
    OK(talweg_set_samples(pair->sharded, samples[my_rank]));
}

twins begin_twins(const char *spec)
{
    twins pair = {new_optimizer(spec), new_optimizer(spec)};
    OK(talweg_configure(pair.alone, NULL, "grad_dtype=f32"));
    uint64_t samples[MAX_RANKS], left = 32;
    for (int rank = 0; rank < rank_count; rank++)
        left -= samples[rank] = rank + 1 < rank_count ? rank + 1U : left;
    set_samples(&pair, samples);
    return pair;
}

twins new_twins(const char *spec, const char *other)
{
    twins pair = begin_twins(spec);
    OK(talweg_mpi_join(pair.sharded, MPI_COMM_WORLD, SMALL_BUCKETS));
    FOR_BOTH (pair) {
        if (other)
            OK(talweg_add_group(opt, "other", other));
        add_model(opt, other ? "other" : NULL);
        OK(talweg_allocate(opt));
        write_params(opt, opt == pair.alone);
    }
    return pair;
}

void destroy_twins(twins pair)
{
    talweg_optimizer_destroy(pair.sharded);
    talweg_optimizer_destroy(pair.alone);
}

float gradient_at(const twins *pair, int rank, const talweg_tensor *tensor, size_t element)
{
    uint64_t bits = (pair->batch * MAX_RANKS + rank) << 40 ^
                    (uint64_t)talweg_tensor_name(tensor)[1] << 32 ^ element;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9U;
    return (float)((int)(bits >> 57) - 64) / 64;
}

void feed(twins *pair)
{
    pair->batch++;
    double total = 0;
    for (int rank = 0; rank < rank_count; rank++)
        total += (double)pair->samples[rank];
    talweg_tensor *tensor;
    for (size_t t = 0; (tensor = talweg_tensor_at(pair->sharded, t)); t++) {
        const size_t count = role_size(tensor, "grad");
        float *own = malloc((2 * count + 1) * sizeof *own), *mean = own + count;
        for (size_t i = 0; i < count; i++) {
            double sum = 0;
            for (int rank = 0; rank < rank_count; rank++)
                sum += (double)pair->samples[rank] * gradient_at(pair, rank, tensor, i);
            mean[i] = (float)(sum / total);
            own[i] = pair->samples[my_rank] ? gradient_at(pair, my_rank, tensor, i) : NAN;
        }
        write_role(tensor, "grad", own);
        write_role(talweg_tensor_at(pair->alone, t), "grad", mean);
        free(own);
    }
}

void take_steps(twins *pair, unsigned count)
{
    for (unsigned step = 0; step < count; step++) {
        feed(pair);
        FOR_BOTH (*pair)
            OK(talweg_step(opt));
    }
}

/* In a tiny tensor, cancellation can leave all values far below the terms that were rounded. */
static float largest_in_model(const talweg_optimizer *alone, const char *role)
{
    float largest = 0;
    talweg_tensor *tensor;
    size_t count;
    for (size_t t = 0; (tensor = talweg_tensor_at(alone, t)); t++) {
        if (talweg_role_size(&count, tensor, role) != TALWEG_OK)
            continue;
        float *values = read_role(tensor, role);
        for (size_t i = 0; i < count; i++)
            largest = fmaxf(largest, fabsf(values[i]));
        free(values);
    }
    return largest;
}

static void assert_role_alike(talweg_tensor *sharded, talweg_tensor *alone, const char *role,
                              double tolerance)
{
    const size_t count = role_size(alone, role);
    ck_assert_uint_eq(role_size(sharded, role), count);
    float *actual = read_role(sharded, role), *expected = read_role(alone, role);
    assert_same_on_all_ranks(actual, count * sizeof *actual);
    char what[64];
    snprintf(what, sizeof what, "%s of %s", role, talweg_tensor_name(alone));
    if (tolerance == 0)
        assert_same_bits(actual, expected, count, (place){what});
    else
        assert_near(actual, expected, count, tolerance, (place){what});
    free(actual);
    free(expected);
}

void assert_alike(talweg_optimizer *sharded, talweg_optimizer *alone, double tolerance)
{
    talweg_tensor *tensor;
    const char *role;
    for (size_t t = 0; (tensor = talweg_tensor_at(alone, t)); t++) {
        talweg_tensor *twin = talweg_tensor_at(sharded, t);
        ck_assert_uint_eq(steps_of(twin), steps_of(tensor));
        for (size_t r = 0; (role = talweg_role_at(tensor, r)); r++)
            if (strcmp(role, "grad") != 0 && strcmp(role, "row_mask") != 0)
                assert_role_alike(twin, tensor, role,
                                  tolerance ? tolerance * largest_in_model(alone, role) : 0);
    }
    const talweg_stats actual = stats_of(sharded), expected = stats_of(alone);
    assert_same_on_all_ranks(&actual, sizeof actual);
    ck_assert_uint_eq(actual.step, expected.step);
    ck_assert_uint_eq(actual.skipped, expected.skipped);
    ck_assert_uint_eq(actual.held_back, expected.held_back);
    ck_assert_double_eq(actual.loss_scale, expected.loss_scale);
    if (isfinite(expected.grad_norm))
        ck_assert_double_eq_tol(actual.grad_norm / expected.grad_norm, 1, ROUNDING);
}
