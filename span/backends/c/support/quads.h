/* Four bytes, each less a zero point, and the products of two such: all four, or that of one lane. */
#if !MODELSPAN_VECTORS
#if defined(__GNUC__)
#define QUAD static inline __attribute__((always_inline, unused))
#else
#define QUAD static inline
#endif

#if defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_FEATURE_SIMD32)
/* Arm's DSP instructions, as in a Cortex-M4, work on both 16-bit halves of a register at once. */
typedef struct { uint32_t even, odd; } quad;

#define DEFINE_QUADS(suffix, type, sign) \
    QUAD quad quad_in_##suffix(uint32_t word, int32_t zero_point) \
    { \
        const uint32_t offsets = (uint16_t)-zero_point * 0x10001u; \
        quad result; \
        if (zero_point) { \
            __asm__(sign "xtab16 %0, %1, %2" : "=r"(result.even) : "r"(offsets), "r"(word)); \
            __asm__(sign "xtab16 %0, %1, %2, ror #8" : "=r"(result.odd) : "r"(offsets), "r"(word)); \
        } else { \
            __asm__(sign "xtb16 %0, %1" : "=r"(result.even) : "r"(word)); \
            __asm__(sign "xtb16 %0, %1, ror #8" : "=r"(result.odd) : "r"(word)); \
        } \
        return result; \
    } \
    QUAD quad quad_at_##suffix(const type *bytes, int32_t zero_point) \
    { \
        uint32_t word; \
        __builtin_memcpy(&word, bytes, sizeof word); \
        return quad_in_##suffix(word, zero_point); \
    }

QUAD int32_t multiply_add_quads(quad a, quad b, int32_t total)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(a.even), "r"(b.even));
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(a.odd), "r"(b.odd));
    return total;
}

QUAD int32_t multiply_add_lane(quad a, quad b, int lane, int32_t total)
{
    const uint32_t x = lane % 2 ? a.odd : a.even, y = lane % 2 ? b.odd : b.even;
    if (lane < 2) __asm__("smlabb %0, %1, %2, %0" : "+r"(total) : "r"(x), "r"(y));
    else __asm__("smlatt %0, %1, %2, %0" : "+r"(total) : "r"(x), "r"(y));
    return total;
}
#else
typedef struct { int32_t w, x, y, z; } quad;

#define DEFINE_QUADS(suffix, type, sign) \
    QUAD quad quad_at_##suffix(const type *bytes, int32_t zero_point) \
    { \
        return (quad){bytes[0] - zero_point, bytes[1] - zero_point, bytes[2] - zero_point, bytes[3] - zero_point}; \
    } \
    QUAD quad quad_in_##suffix(uint32_t word, int32_t zero_point) \
    { \
        const type bytes[4] = {(type)word, (type)(word >> 8), (type)(word >> 16), (type)(word >> 24)}; \
        return quad_at_##suffix(bytes, zero_point); \
    }

QUAD int32_t multiply_add_quads(quad a, quad b, int32_t total)
{
    return (int32_t)((uint32_t)total + (uint32_t)(a.w * b.w + a.x * b.x + a.y * b.y + a.z * b.z));
}

QUAD int32_t multiply_add_lane(quad a, quad b, int lane, int32_t total)
{
    const int32_t product = lane == 0 ? a.w * b.w : lane == 1 ? a.x * b.x : lane == 2 ? a.y * b.y : a.z * b.z;
    return (int32_t)((uint32_t)total + (uint32_t)product);
}
#endif

DEFINE_QUADS(i8, int8_t, "s")
DEFINE_QUADS(u8, uint8_t, "u")
#endif
