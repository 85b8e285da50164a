/* A sharded optimizer beside an ordinary one, which every rank runs for itself on the mean of all
 * the ranks' gradients.
 *
 * Gradients are multiples of 1/64 and the ranks' samples add up to a power of two, so that mean is
 * exact, in whatever order it is summed. Without a norm the twins then have the same bits. */
#ifndef TESTS_TWINS_H
#define TESTS_TWINS_H

#include "shard/ranks.h"

/* The least there is, so that a small model takes several buckets. */
#define SMALL_BUCKETS "bucket_bytes=1"

typedef struct {
    talweg_optimizer *sharded, *alone;
    uint64_t samples[MAX_RANKS];
    uint64_t batch; /* keys the gradients */
} twins;

/* Runs a statement on `opt` of each. */
#define FOR_BOTH(pair)                                                                             \
    for (talweg_optimizer *opt = (pair).sharded; opt;                                              \
         opt = opt == (pair).alone ? NULL : (pair).alone)

talweg_tensor *tensor_named(const talweg_optimizer *opt, const char *name);

/* Matrices "big", "tall", "small" and "wide" in the default group. Vectors "bias" and "empty", and
 * "scalar", in `other_group`, which may be NULL. */
void add_model(talweg_optimizer *opt, const char *other_group);
/* Each rank offers values of its own; the optimizer that is `alone` gets rank 0's. */
void write_params(talweg_optimizer *opt, bool alone);

/* Neither joined nor given tensors. The one alone has fp32 gradients whatever `spec` says. */
twins begin_twins(const char *spec);
/* Joined, with the model allocated and written. `other` is NULL, or the vectors' options. */
twins new_twins(const char *spec, const char *other);
void destroy_twins(twins pair);

void set_samples(twins *pair, const uint64_t *samples);
float gradient_at(const twins *pair, int rank, const talweg_tensor *tensor, size_t element);
/* Writes the next batch's gradients. */
void feed(twins *pair);
void take_steps(twins *pair, unsigned count);

/* Every role but the gradient and the mask, and the counts. A tolerance of 0 means the same bits;
 * any other is relative to the role's largest value in the model. Parameters must be identical on
 * all ranks. */
void assert_alike(talweg_optimizer *sharded, talweg_optimizer *alone, double tolerance);
#define ASSERT_TWINS(pair, tolerance) assert_alike((pair).sharded, (pair).alone, tolerance)

/* A few steps' rounding errors in fp32, where sums are taken in another order. */
#define ROUNDING 2e-6

#endif
