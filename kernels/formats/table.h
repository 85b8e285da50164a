/* The storage formats. Each has a file with its coding, for the device and for the host, and a row
 * here. This file is C and OpenCL C at once. */
#ifndef TW_FORMATS_TABLE_H
#define TW_FORMATS_TABLE_H

#include "formats/bf16.h"
#include "formats/f16.h"
#include "formats/f32.h"
#include "formats/quantised.h"

/* The first three can hold parameters and gradients. The columns are:
 *   id, word     FORMAT_ID, and its name for users and in files
 *   coding       the functions tw_CODING_load, _store, _encode and _decode
 *   dtype        of the codes in a safetensors file
 *   bits         in an element's code
 *   block, side  the elements that share side data, 1 or 16, and its bytes
 *   nonnegative  it holds nothing below 0
 *   paired       it widens through bf16, which is cheapest in pairs
 *   largest      the largest magnitude that stays finite, however it is rounded
 *   blur         the share of a mean square that its rounding can hide */
/* clang-format off */
#define TW_EACH_FORMAT(X)                                                                               \
    X(F32,            f32,            f32,       "F32",  32,  1, 0, false, false, FLT_MAX,     0)       \
    X(BF16,           bf16,           bf16,      "BF16", 16,  1, 0, false, true,  0x1.FEp127F, 0x1p-5F) \
    X(F16,            f16,            f16,       "F16",  16,  1, 0, false, false, 65504,       0)       \
    X(Q8,             q8,             quantised, "U8",    8, 16, 2, false, true,  0x1.Ep127F,  0x1p-3F) \
    X(Q8_NONNEGATIVE, q8_nonnegative, quantised, "U8",    8, 16, 2, true,  true,  0x1.Ep127F,  0x1p-3F) \
    X(Q4,             q4,             quantised, "U8",    4, 16, 2, false, true,  0x1.8p127F,  0x1p-2F) \
    X(Q4_NONNEGATIVE, q4_nonnegative, quantised, "U8",    4, 16, 2, true,  true,  0x1.8p127F,  0x1p-2F)

/* Each word that state_dtype takes, with its formats for signed and for non-negative slots. */
#define TW_EACH_STATE_DTYPE(X) \
    X(f32, F32, F32) X(bf16, BF16, BF16) X(q8, Q8, Q8_NONNEGATIVE) X(q4, Q4, Q4_NONNEGATIVE)
/* clang-format on */

#define TW_FORMAT_ID(id, word, coding, dtype, bits, block, side, nonnegative, paired, largest,     \
                     blur)                                                                         \
    FORMAT_##id,

enum {
    TW_EACH_FORMAT(TW_FORMAT_ID)
    /* These hold no numbers of their own. */
    FORMAT_LOW_HALF, /* the 16 bits that a bf16 parameter lacks */
    FORMAT_FLAG,     /* a byte that is 0 or not */
    FORMAT_INDEX,    /* a 32-bit integer */
    FORMAT_COUNT
};

#endif
