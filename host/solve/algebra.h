/* Linear algebra on a space's vectors. Weights bring vectors near 1 before they are squared, so
 * that fp32 has the range for any scale of problem. */
#ifndef TW_SOLVE_ALGEBRA_H
#define TW_SOLVE_ALGEBRA_H

#include <math.h>

#include "solve/space.h"

/* A weight of 0 leaves the vector unread. */
typedef struct {
    double weight;
    tw_buffer vector;
    int power; /* of the scale, which multiplies it too: from -2 to 2 */
} tw_term;

#define TW_TERM(weight, vector) ((tw_term){weight, vector})
#define TW_SCALED_TERM(weight, vector, power) ((tw_term){weight, vector, power})
#define TW_NO_TERM ((tw_term){0})

typedef struct {
    double square;       /* the result, times itself */
    double product;      /* the result, times the probe */
    double probe_square; /* the probe, times itself */
    double peak;         /* the result's largest element; not finite if any is not */
} tw_sums;

/* target = a + b, in one pass with its products. With a NULL `out` it does not wait. */
talweg_status tw_combine(tw_sums *out, const tw_space *space, tw_buffer target, tw_term a,
                         tw_term b, tw_term probe);
/* The same, where the sums are those of the result times this power of the scale. */
talweg_status tw_combine_scaled(tw_sums *out, const tw_space *space, tw_buffer target, int power,
                                tw_term a, tw_term b, tw_term probe);
/* target = a, without a wait. */
talweg_status tw_assign(const tw_space *space, tw_buffer target, tw_term a);
/* The sums of a vector as it stands. */
talweg_status tw_survey(tw_sums *out, const tw_space *space, tw_buffer vector, tw_term probe);

/* Elements in [begin, end) become random, between 0.5 and 1 in size, or ones for seed 0. The
 * others become 0. */
talweg_status tw_scatter(const tw_space *space, tw_buffer target, size_t begin, size_t end,
                         unsigned seed);
/* Gives a trait a value for each unknown, if it has only one for all. */
talweg_status tw_spread_trait(tw_space *space, int trait);

/* A power of two near `size`, which scales without rounding. It is 1 for 0. */
static inline double tw_unit_of(double size)
{
    return size > 0 ? ldexp(1, ilogb(size)) : 1;
}

#endif
