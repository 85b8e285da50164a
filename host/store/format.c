#include "store/format.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "base/number.h"

#define SIGN 0x80000000U
#define INFINITE 0x7F800000U

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t shift_to_even(uint32_t bits, unsigned shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static float from_bf16(uint16_t code)
{
    return float_of((uint32_t)code << 16);
}

static uint16_t to_bf16(float value)
{
    const uint32_t bits = bits_of(value);
    return isnan(value) ? bits >> 16 | 0x40 : shift_to_even(bits, 16);
}

static float from_f16(uint16_t code)
{
    const uint32_t sign = (uint32_t)code << 16 & SIGN, size = code & 0x7FFFU;
    if (size >= 0x7C00)
        return float_of(sign | INFINITE | size << 13);
    if (size < 0x400)
        return float_of(sign | bits_of((float)size * 0x1p-24F));
    return float_of(sign | ((size << 13) + ((127U - 15) << 23)));
}

static uint16_t to_f16(float value)
{
    const uint16_t sign = bits_of(value) >> 16 & 0x8000;
    const float size = fabsf(value);
    if (!(size < 65520))
        return sign | (isnan(size) ? 0x7E00 : 0x7C00);
    if (size < 0x1p-14F)
        return sign | (uint16_t)lrintf(size * 0x1p24F);
    return sign | shift_to_even(bits_of(size) - ((127U - 15) << 23), 13);
}

static const struct {
    size_t size;
    float (*widen)(uint16_t);
    uint16_t (*narrow)(float);
} traits[FORMAT_COUNT] = {
    [FORMAT_F32] = {4},
    [FORMAT_BF16] = {2, from_bf16, to_bf16},
    [FORMAT_F16] = {2, from_f16, to_f16},
    [FORMAT_Q8] = {1},
    [FORMAT_Q8_NONNEGATIVE] = {1},
    [FORMAT_LOW_HALF] = {2},
    [FORMAT_FLAG] = {1},
    [FORMAT_INDEX] = {4},
};

size_t tw_element_size(unsigned format)
{
    return traits[format].size;
}

uint64_t tw_format_size(unsigned format, uint64_t count)
{
    const uint64_t bases = tw_is_q8(format) ? tw_divide_up(count, Q8_BLOCK) : 0;
    return count * traits[format].size + bases * sizeof(uint16_t);
}

static uint32_t q8_level(float value)
{
    const uint32_t largest = (INFINITE >> Q8_DROPPED_BITS) - 1;
    return tw_min(shift_to_even(bits_of(value) & ~SIGN, Q8_DROPPED_BITS), largest);
}

static uint16_t encode_q8_block(bool is_signed, uint8_t *codes, const float *values, size_t count)
{
    const uint32_t reach = is_signed ? Q8_SIGN - 1 : UINT8_MAX;
    uint32_t top = reach;
    for (size_t i = 0; i < count; i++)
        top = tw_max(top, q8_level(values[i]));
    const uint32_t base = top - reach;
    for (size_t i = 0; i < count; i++) {
        const uint32_t steps = tw_max(q8_level(values[i]), base) - base;
        if (is_signed)
            codes[i] = steps | (signbit(values[i]) ? Q8_SIGN : 0);
        else
            codes[i] = values[i] > 0 ? tw_max(steps, 1) : 0;
    }
    return base;
}

static float from_q8(bool is_signed, uint32_t code, uint32_t base)
{
    const uint32_t steps = is_signed ? code % Q8_SIGN : code;
    const float size = steps ? float_of((steps + base) << Q8_DROPPED_BITS) : 0;
    return code == steps ? size : -size;
}

void tw_encode(unsigned format, void *codes, uint16_t *bases, const float *values, size_t count)
{
    if (format == FORMAT_F32)
        memcpy(codes, values, count * sizeof *values);
    else if (tw_is_q8(format))
        for (size_t i = 0; i < count; i += Q8_BLOCK)
            bases[i / Q8_BLOCK] = encode_q8_block(format == FORMAT_Q8, (uint8_t *)codes + i,
                                                  values + i, tw_min(count - i, Q8_BLOCK));
    else if (format == FORMAT_FLAG)
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)codes)[i] = values[i] != 0;
    else
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)codes)[i] = traits[format].narrow(values[i]);
}

void tw_decode(unsigned format, float *values, const void *codes, const uint16_t *bases,
               size_t count)
{
    if (format == FORMAT_F32)
        memcpy(values, codes, count * sizeof *values);
    else if (tw_is_q8(format))
        for (size_t i = 0; i < count; i++)
            values[i] =
                from_q8(format == FORMAT_Q8, ((const uint8_t *)codes)[i], bases[i / Q8_BLOCK]);
    else if (format == FORMAT_FLAG)
        for (size_t i = 0; i < count; i++)
            values[i] = ((const uint8_t *)codes)[i] ? 1 : 0;
    else
        for (size_t i = 0; i < count; i++)
            values[i] = traits[format].widen(((const uint16_t *)codes)[i]);
}

static bool is_storable(unsigned format, float value)
{
    if (tw_is_q8(format))
        return isfinite(value) && (format == FORMAT_Q8 || value >= 0);
    return !isfinite(value) || isfinite(traits[format].widen(traits[format].narrow(value)));
}

size_t tw_find_unstorable(unsigned format, const float *values, size_t count)
{
    size_t index = tw_is_q8(format) || traits[format].narrow ? 0 : count;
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
        const uint32_t bits = isnan(values[i]) ? bits_of(NAN) : bits_of(values[i]);
        ((uint16_t *)visible)[i] = (bits + 0x8000) >> 16;
        ((uint16_t *)master)[i] = (uint16_t)bits;
    }
}

void tw_join(unsigned master_format, float *values, const void *master, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (master_format == FORMAT_F32) {
            const float whole = ((const float *)master)[i];
            if (from_f16(to_f16(whole)) == values[i])
                values[i] = whole;
        } else if (isnormal(values[i])) {
            values[i] = float_of(bits_of(values[i]) + (uint32_t)((const int16_t *)master)[i]);
        }
    }
}

float tw_round_toward(unsigned format, float value, float toward)
{
    if (format == FORMAT_F32)
        return value;
    const uint16_t code = traits[format].narrow(value);
    const float nearest = traits[format].widen(code);
    if (nearest == value || (nearest > value) == (toward > value))
        return nearest;
    return traits[format].widen(fabsf(nearest) > fabsf(value) ? code - 1 : code + 1);
}
