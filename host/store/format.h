/* Storage formats, as the host sees them. Their table and codings are in kernels/formats/. */
#ifndef TW_STORE_FORMAT_H
#define TW_STORE_FORMAT_H

#include <talweg/talweg.h>

#include "formats/table.h"

enum {
    TW_MAX_BLOCK = FORMAT_BLOCK
};

/* A row of that table. */
typedef struct {
    const char *name; /* in capitals */
    const char *word; /* the same for users and files, in small letters */
    const char *dtype;
    unsigned bits, block, side_bytes;
    bool nonnegative, paired;
    float blur;
    void (*encode)(tw_coded out, const float *values);
    void (*decode)(float *values, tw_coded in);
} tw_format;

extern const tw_format tw_formats[FORMAT_COUNT];

static inline uint64_t tw_code_bytes(unsigned format, uint64_t count)
{
    return (count * tw_formats[format].bits + 7) / 8;
}

static inline uint64_t tw_side_bytes(unsigned format, uint64_t count)
{
    const tw_format *traits = &tw_formats[format];
    return (count + traits->block - 1) / traits->block * traits->side_bytes;
}

static inline uint64_t tw_format_size(unsigned format, uint64_t count)
{
    return tw_code_bytes(format, count) + tw_side_bytes(format, count);
}

/* All but the two pointers. */
static inline talweg_stored tw_describe(unsigned format, size_t count)
{
    return (talweg_stored){tw_formats[format].word, count,
                           .code_bytes = tw_code_bytes(format, count),
                           .side_bytes = tw_side_bytes(format, count)};
}

/* The bytes of one code, or of the least that holds one. */
static inline size_t tw_element_size(unsigned format)
{
    return tw_code_bytes(format, 1);
}

/* Encoding rounds to the nearest. `side` may be NULL for a format with no side data. */
void tw_encode(unsigned format, void *codes, void *side, const float *values, size_t count);
void tw_decode(unsigned format, float *values, const void *codes, const void *side, size_t count);

/* The index of the first value that `format` would turn into something else altogether, or `count`.
 */
size_t tw_find_unstorable(unsigned format, const float *values, size_t count);

/* A parameter as its format shows it, and as its master completes it. */
void tw_split(unsigned master_format, void *visible, void *master, const float *values,
              size_t count);
/* `values` come in as the visible parameters. */
void tw_join(unsigned master_format, float *values, const void *master, size_t count);

/* The nearest value of a 16-bit format on the side of `toward`; fp32 is left as it is. */
float tw_round_toward(unsigned format, float value, float toward);

#endif
