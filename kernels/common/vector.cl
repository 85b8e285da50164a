/* Vectors of WIDTH lanes, and moving them to and from global memory. */
#pragma once

#include "common/inline.cl"
#include "config.h"

/* Fused and unfused products round differently, and a compiler's choice depends on the width. */
#pragma OPENCL FP_CONTRACT OFF

/* A bank's structure is constant, and a part of many conditions. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#endif

/* For long scalar code that a work-group runs once. PoCL compiles a kernel's body three times over,
 * but a function that it calls only once. */
#if defined __OPTIMIZE__ && (defined __x86_64__ || defined __aarch64__)
#define CALLED_ON_CPU static __attribute__((noinline))
#else
#define CALLED_ON_CPU INLINE
#endif

#if !GPU && (defined __x86_64__ || defined __aarch64__)
#define HAS_CACHE_HINTS 1
#define CAN_REDUCE __has_builtin(__builtin_reduce_or)
#define HAS_LANE_MAX __has_builtin(__builtin_elementwise_max)
#else
#define HAS_CACHE_HINTS 0
#define CAN_REDUCE 0
#define HAS_LANE_MAX 0
#endif

/* With AVX2, sixteen lanes take two registers, and moving lanes between them is slow. */
#if HAS_CACHE_HINTS && defined __AVX2__ && !defined __AVX512BW__
#define SPLITS_VECTORS 1
#else
#define SPLITS_VECTORS 0
#endif

#ifndef PAIRED
#define PAIRED 0
#endif

#define USUALLY(condition) __builtin_expect(condition, 1)
#define PASTE_TOKENS(a, b) a##b
#define PASTE(a, b) PASTE_TOKENS(a, b)
#define WIDE(name) PASTE(name, WIDTH)

typedef WIDE(float) vec;
typedef WIDE(int) ivec; /* as a mask, -1 in the lanes where it holds */
typedef WIDE(uint) uvec;
typedef WIDE(ushort) svec;

#define MAGNITUDE 0x7FFFFFFF

#define as_vec WIDE(as_float)
#define as_ivec WIDE(as_int)
#define as_uvec WIDE(as_uint)

/* Half of a vector. Not .lo and .hi, since Oclgrind takes every .hi for uninitialised. */
/* clang-format off */
#define HALF(whole_type, half_type, x, k) ((union { whole_type whole; half_type halves[2]; }){x}).halves[k]
/* clang-format on */
#define FOLD(whole_type, half_type, f, x)                                                          \
    f(HALF(whole_type, half_type, x, 0), HALF(whole_type, half_type, x, 1))

/* FOLD_TO_4(type, f, x) combines the halves of x with f until four lanes are left. */
#if WIDTH == 16
#define HALF_WIDTH 8
#define IN_ORDER (ivec)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#define FOLD_TO_4(type, f, x) FOLD(type##8, type##4, f, FOLD(type##16, type##8, f, x))
#elif WIDTH == 8
#define HALF_WIDTH 4
#define IN_ORDER (ivec)(0, 1, 2, 3, 4, 5, 6, 7)
#define FOLD_TO_4(type, f, x) FOLD(type##8, type##4, f, x)
#else
#define IN_ORDER (ivec)(0, 1, 2, 3)
#define FOLD_TO_4(type, f, x) (x)
#endif

/* LANES is the element that each lane holds, and TO_LANES moves a vector's elements there. Where
 * every role widens through bf16s, they are cheapest to widen in pairs: the even elements fill the
 * first half of the lanes, and the odd ones the second. */
#if PAIRED
#define LANES (IN_ORDER % HALF_WIDTH * 2 + IN_ORDER / HALF_WIDTH)
#define LANE_OF(element) ((element) / 2 + (element) % 2 * HALF_WIDTH)
#define TO_LANES(type, elements) (type)((elements).even, (elements).odd)
#else
#define TO_LANES(type, elements) (elements)
#define LANES IN_ORDER
#define LANE_OF(element) (element)
#endif

#define PLUS(a, b) ((a) + (b))
#define EITHER(a, b) ((a) | (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* For integer vectors of any width. The built-ins are one instruction each, where Clang can turn
 * a comparison and a choice into four. */
#if HAS_LANE_MAX
#define MAX_LANES __builtin_elementwise_max
#define MIN_LANES __builtin_elementwise_min
#else
#define MAX_LANES LARGER
#define MIN_LANES(a, b) ((a) < (b) ? (a) : (b))
#endif

INLINE float tw_sum_lanes(vec x)
{
    const float4 four = FOLD_TO_4(float, PLUS, x);
    return (four.x + four.z) + (four.y + four.w);
}

INLINE uint tw_count_lanes(ivec mask)
{
    const int4 four = FOLD_TO_4(int, PLUS, mask);
    return -(four.x + four.y + four.z + four.w);
}

/* The built-in `any` tests lane by lane on PoCL. */
INLINE bool tw_any_lane(ivec mask)
{
#if CAN_REDUCE
    return __builtin_reduce_or(mask) != 0;
#else
    const long2 pairs = as_long2(FOLD_TO_4(int, EITHER, mask));
    return (pairs.x | pairs.y) != 0;
#endif
}

/* Fused or not, as the device likes: for sums whose last bit decides nothing stored. */
INLINE vec tw_add_square(vec sum, vec x)
{
#pragma OPENCL FP_CONTRACT ON
    return x * x + sum;
}

INLINE ivec tw_is_finite(vec x)
{
    return as_vec(as_ivec(x) & MAGNITUDE) <= FLT_MAX;
}

/* Unlike clamp, this lets NaN through for the guard to see. */
INLINE vec tw_confine(vec x, float low, float high)
{
    x = x < low ? (vec)low : x;
    return x > high ? (vec)high : x;
}

/* A bank's tensors are aligned and padded, so a vector moves whole. An `unaligned` one is neither:
 * only its `lanes` may be touched, and a GPU needs to know that an address is aligned. On a CPU it
 * may be host memory at any byte. */
#define DEFINE_ACCESS(type)                                                                        \
    typedef WIDE(type) __attribute__((aligned(1))) tw_unaligned_##type;                            \
    typedef type __attribute__((aligned(GPU ? sizeof(type) : 1))) tw_element_##type;               \
    typedef union {                                                                                \
        WIDE(type) whole;                                                                          \
        type lane[WIDTH];                                                                          \
    } tw_lanes_of_##type;                                                                          \
                                                                                                   \
    INLINE WIDE(type) tw_load_##type(global const type *at, bool unaligned, uint lanes)            \
    {                                                                                              \
        if (!unaligned || (GPU && lanes == WIDTH && (size_t)at % sizeof(WIDE(type)) == 0))         \
            return *(global const WIDE(type) *)at;                                                 \
        if (!GPU && lanes == WIDTH)                                                                \
            return *(global const tw_unaligned_##type *)at;                                        \
        tw_lanes_of_uint part; /* NVIDIA's compiler would keep narrower lanes in memory */         \
        for (uint lane = 0; lane < WIDTH; lane++)                                                  \
            part.lane[lane] = lane < lanes ? ((global const tw_element_##type *)at)[lane] : 0;     \
        return WIDE(convert_##type)(part.whole);                                                   \
    }                                                                                              \
                                                                                                   \
    INLINE void tw_store_##type(global type *at, bool unaligned, uint lanes, WIDE(type) x)         \
    {                                                                                              \
        if (!unaligned || (GPU && lanes == WIDTH && (size_t)at % sizeof(WIDE(type)) == 0)) {       \
            *(global WIDE(type) *)at = x;                                                          \
        } else if (!GPU && lanes == WIDTH) {                                                       \
            *(global tw_unaligned_##type *)at = x;                                                 \
        } else {                                                                                   \
            const tw_lanes_of_##type part = {x};                                                   \
            for (uint lane = 0; lane < WIDTH; lane++)                                              \
                if (lane < lanes)                                                                  \
                    ((global tw_element_##type *)at)[lane] = part.lane[lane];                      \
        }                                                                                          \
    }

DEFINE_ACCESS(uint)
DEFINE_ACCESS(ushort)
