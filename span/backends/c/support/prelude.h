#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* A multiply and an add round separately, unless the code asks for fma. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__) && !defined(__STRICT_ANSI__)
#pragma GCC optimize("fp-contract=off")
#endif

/* Each block stays a function, so that a profiler can name it. */
#if defined(__GNUC__)
#define BLOCK static __attribute__((noinline))
#else
#define BLOCK static
#endif

/* GCC vectorises a short loop well only if it has not unrolled it first. */
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 8
#define LANES _Pragma("GCC unroll 1")
#else
#define LANES
#endif

/* C leaves these two to the compiler. */
typedef char conversions_wrap_and_shifts_keep_the_sign[(int8_t)(uint8_t)255 == -1 && (-2 >> 1) == -1 ? 1 : -1];
