/* Random bits as a function of their key, so that no launch order or width can change them. */
#pragma once

#include "common/tables.h"
#include "common/vector.cl"

#define GOLDEN 0x9E3779B1U

INLINE uint tw_scramble(uint x)
{
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
}

INLINE uint tw_random_key(uint seed, ulong step, uint name_key)
{
    return tw_scramble(tw_scramble(tw_scramble(seed ^ name_key) + (uint)step) + (uint)(step >> 32));
}

/* A hash for each element would cost as much as the rule. So 16 elements share one, and each of
 * them multiplies it, for each role, by an odd number of its own. */
typedef struct {
    uint hash;
    uint first;                    /* the vector's place among those 16 */
    uint key;                      /* what their hash was made from */
    local const uvec *multipliers; /* those odd numbers, where work-items share them */
} tw_noise;

#define MULTIPLIER_VECTORS (16 * ROLE_COUNT / WIDTH)

INLINE uvec tw_multipliers_from(uint first)
{
    const uvec spread = (first + 1 + as_uvec(LANES)) * GOLDEN;
    return spread ^ spread >> 15 | 1;
}

INLINE tw_noise tw_noise_at(uint key, uint element, local const uvec *multipliers)
{
    const uint spread = (element / 16 + key) * 0x7FEB352DU;
    return (tw_noise){spread ^ spread >> 16, element % 16 / WIDTH * WIDTH, element / 16 + key,
                      multipliers};
}

/* Only the high bits are good. */
INLINE uvec tw_random_bits(tw_noise noise, uint role)
{
    const uint first = 16 * role + noise.first;
    return noise.hash *
           (GROUP_SIZE > 1 ? noise.multipliers[first / WIDTH] : tw_multipliers_from(first));
}

/* In [0, 1). */
INLINE vec tw_dither_at(tw_noise noise)
{
    return WIDE(convert_float)(as_ivec(tw_random_bits(noise, ROLE_AVERAGE) >> 8U)) * 0x1p-24F;
}
