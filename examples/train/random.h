/* Random streams that depend only on the seed and on what they are for, so that a run that is
 * resumed, or spread over processes, draws the same numbers. */
#ifndef TRAIN_RANDOM_H
#define TRAIN_RANDOM_H

#include <stdint.h>

typedef enum {
    FOR_WEIGHTS,
    FOR_SHUFFLE
} random_purpose;

typedef struct {
    uint64_t state;
} random_stream;

/* SplitMix64. */
static inline uint64_t random_bits(random_stream *stream)
{
    uint64_t bits = stream->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline random_stream random_start(uint64_t seed, random_purpose purpose, uint64_t index)
{
    random_stream stream = {seed};
    stream.state = random_bits(&stream) + purpose;
    stream.state = random_bits(&stream) + index;
    return (random_stream){random_bits(&stream)};
}

/* Uniform on [-1, 1). */
static inline float random_signed(random_stream *stream)
{
    return (float)(random_bits(stream) >> 40) * 0x1p-23F - 1;
}

#endif
