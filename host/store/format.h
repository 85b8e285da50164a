/* Storage formats, as the host sees them. kernels/common/format.cl is the device's side. */
#ifndef TW_STORE_FORMAT_H
#define TW_STORE_FORMAT_H

#include <stddef.h>

#include "common/tables.h"

size_t tw_element_size(unsigned format);
/* With the bases of q8's blocks. */
uint64_t tw_format_size(unsigned format, uint64_t count);

static inline int tw_is_q8(unsigned format)
{
    return format == FORMAT_Q8 || format == FORMAT_Q8_NONNEGATIVE;
}

/* Both round to nearest. `bases` has an entry for each started block, and only q8 uses it. The
 * low half is not a number on its own: see tw_split and tw_join. */
void tw_encode(unsigned format, void *codes, uint16_t *bases, const float *values, size_t count);
void tw_decode(unsigned format, float *values, const void *codes, const uint16_t *bases,
               size_t count);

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
