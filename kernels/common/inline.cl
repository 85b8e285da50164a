/* Constant arguments must fold. Forced inlining leaves markers that Oclgrind cannot run. */
#pragma once

#ifdef __OPTIMIZE__
#define INLINE static inline __attribute__((always_inline))
#define FLATTENED __attribute__((flatten)) /* what it calls is inlined too */
#else
#define INLINE static
#define FLATTENED
#endif
