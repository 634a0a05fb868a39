/* Between the bits of 16-bit floats and their values. */

static inline float float16_value(uint16_t bits)
{
    const uint32_t sign = (uint32_t)(bits & 0x8000u) << 16, rest = (uint32_t)(bits & 0x7fffu) << 13;
    const float finite = rest < 0x00800000u ? (float)(int32_t)rest * 0x1p-37f : from_bits_f32(rest + 0x38000000u);
    return from_bits_f32(sign | (rest >= 0x0f800000u ? rest | 0x7f800000u : to_bits_f32(finite)));
}

/* Rounds to the nearest, and ties to even. */
static inline uint16_t float16_bits(double value)
{
    const unsigned sign = signbit(value) ? 0x8000u : 0u;
    int exponent = -13;
    value = fabs(value);
    if (!(value < 65520)) return (uint16_t)(sign | (value != value ? 0x7e00u : 0x7c00u));
    if (value >= 0x1p-14) frexp(value, &exponent);
    return (uint16_t)(sign | (((unsigned)(exponent + 13) << 10) + (unsigned)rint(ldexp(value, 11 - exponent))));
}

static inline float bfloat16_value(uint16_t bits) { return from_bits_f32((uint32_t)bits << 16); }

/* Rounds to the nearest, and ties to even. */
static inline uint16_t bfloat16_bits(double value)
{
    const uint32_t bits = to_bits_f32((float)value);
    return (uint16_t)(value != value ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
