#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* A multiply and an add round separately, unless the code asks for fma. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

/* Each block stays a function, so that a profiler can name it. */
#if defined(__GNUC__)
#define BLOCK static __attribute__((noinline))
#else
#define BLOCK static
#endif

/* Whether products are tiled for vector registers. Both ways add the same terms in the same order. */
#ifndef MODELSPAN_VECTORS
#if defined(__SSE2__) || defined(_M_X64) || defined(__ARM_NEON) || defined(_M_ARM64) || defined(__ARM_FEATURE_MVE) \
    || defined(__ALTIVEC__) || defined(__riscv_vector) || defined(__wasm_simd128__)
#define MODELSPAN_VECTORS 1
#else
#define MODELSPAN_VECTORS 0
#endif
#endif

#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 8
/* GCC vectorises a short loop well only if it has neither unrolled it nor merged copies of it first. */
#pragma GCC optimize("no-loop-unroll-and-jam")
#define LANES _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 4")
#if !MODELSPAN_VECTORS
/* It would move a tile's loads ahead until the totals no longer fit the registers. */
#pragma GCC optimize("no-schedule-insns")
#endif
#else
#define LANES
#define UNROLLED
#endif

/* C leaves these two to the compiler. */
typedef char conversions_wrap_and_shifts_keep_the_sign[(int8_t)(uint8_t)255 == -1 && (-2 >> 1) == -1 ? 1 : -1];
