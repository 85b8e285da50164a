#include "store/format.h"

static void encode_flags(tw_coded out, const float *values)
{
    for (size_t i = 0; i < out.count; i++)
        ((uint8_t *)out.codes)[i] = values[i] != 0;
}

static void decode_flags(float *values, tw_coded in)
{
    for (size_t i = 0; i < in.count; i++)
        values[i] = ((const uint8_t *)in.codes)[i] ? 1 : 0;
}

/* clang-format off */
#define ROW(id, word, coding, dtype, bits, block, side, nonnegative, paired, largest, blur) \
    {#id, #word, dtype, bits, block, side, nonnegative, paired, blur, \
     tw_##coding##_encode, tw_##coding##_decode},

const tw_format tw_formats[FORMAT_COUNT] = {
    TW_EACH_FORMAT(ROW)
    [FORMAT_LOW_HALF] = {"LOW_HALF", NULL, "I16", 16, 1, .paired = true},
    [FORMAT_FLAG] = {"FLAG", NULL, "U8", 8, 1, .paired = true, .encode = encode_flags, decode_flags},
    [FORMAT_INDEX] = {"INDEX", NULL, "I32", 32, 1, .paired = true},
};
/* clang-format on */

static tw_coded coded(unsigned format, const void *codes, const void *side, size_t count)
{
    const tw_format *traits = &tw_formats[format];
    return (tw_coded){(void *)codes, (void *)side, count, traits->bits, traits->nonnegative};
}

void tw_encode(unsigned format, void *codes, void *side, const float *values, size_t count)
{
    tw_formats[format].encode(coded(format, codes, side, count), values);
}

void tw_decode(unsigned format, float *values, const void *codes, const void *side, size_t count)
{
    tw_formats[format].decode(values, coded(format, codes, side, count));
}

/* These two are for a format of 16 bits. */
static float widen(unsigned format, uint16_t code)
{
    float value;
    tw_decode(format, &value, &code, NULL, 1);
    return value;
}

static uint16_t narrow(unsigned format, float value)
{
    uint16_t code;
    tw_encode(format, &code, NULL, &value, 1);
    return code;
}

/* A format with blocks has no code for NaN or infinity. */
static bool is_storable(unsigned format, float value)
{
    if (tw_formats[format].block > 1)
        return isfinite(value) && (!tw_formats[format].nonnegative || value >= 0);
    return !isfinite(value) || isfinite(widen(format, narrow(format, value)));
}

size_t tw_find_unstorable(unsigned format, const float *values, size_t count)
{
    size_t index = tw_formats[format].bits == 16 || tw_formats[format].block > 1 ? 0 : count;
    while (index < count && is_storable(format, values[index]))
        index++;
    return index;
}

void tw_split(unsigned master_format, void *visible, void *master, const float *values,
              size_t count)
{
    if (master_format == FORMAT_F32) {
        tw_encode(FORMAT_F16, visible, NULL, values, count);
        tw_encode(FORMAT_F32, master, NULL, values, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = isnan(values[i]) ? tw_bits_of(NAN) : tw_bits_of(values[i]);
        ((uint16_t *)visible)[i] = (bits + 0x8000) >> 16;
        ((uint16_t *)master)[i] = (uint16_t)bits;
    }
}

void tw_join(unsigned master_format, float *values, const void *master, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (master_format == FORMAT_F32) {
            const float whole = ((const float *)master)[i];
            if (tw_from_f16(tw_to_f16(whole)) == values[i])
                values[i] = whole;
        } else if (isnormal(values[i])) {
            values[i] = tw_float_of(tw_bits_of(values[i]) + (uint32_t)((const int16_t *)master)[i]);
        }
    }
}

float tw_round_toward(unsigned format, float value, float toward)
{
    if (format == FORMAT_F32)
        return value;
    const uint16_t code = narrow(format, value);
    const float nearest = widen(format, code);
    if (nearest == value || (nearest > value) == (toward > value))
        return nearest;
    return widen(format, fabsf(nearest) > fabsf(value) ? code - 1 : code + 1);
}
