/* Functions for float and double. */

static inline T negative_T(T a) { return -a; }

static inline T abs_T(T a) { return fabs_F(a); }

static inline T round_T(T a) { return rint_F(a); }

static inline T power_T(T a, T b) { return pow_F(a, b); }

static inline uint8_t is_nan_T(T a) { return a != a; }

static inline uint8_t is_inf_T(T a) { return fabs_F(a) == INFINITY; }

static inline T sign_T(T a) { return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a; }

/* NaN if either is, unlike fmax. */
static inline T maximum_T(T a, T b) { return b != b ? b : a < b ? b : a; }

/* NaN if either is, unlike fmin. */
static inline T minimum_T(T a, T b) { return b != b ? b : a > b ? b : a; }

static inline T multiply_add_T(T a, T b, T total)
{
#ifdef FAST_FMA
    return fma_F(a, b, total);
#else
    return a * b + total;
#endif
}

/* The remainder with the sign of the divisor. */
static inline T mod_T(T a, T b)
{
    const T rest = fmod_F(a, b);
    if (rest == 0) return copysign_F(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The quotient that goes with mod. Flooring a / b would be wrong where the division rounds up. */
static inline T floor_divide_T(T a, T b)
{
    if (b == 0) return a / b;
    const T rest = fmod_F(a, b);
    const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign_F(0, a / b);
    const T whole = floor_F(quotient);
    return 2 * (quotient - whole) > 1 ? whole + 1 : whole;
}

/* NaN and what is out of range give the least integer. */
static inline int32_t to_int32_T(T a) { return a >= -0x1p31f && a < 0x1p31f ? (int32_t)a : INT32_MIN; }

/* NaN and what is out of range give the least integer. */
static inline int64_t to_int64_T(T a) { return a >= -0x1p63f && a < 0x1p63f ? (int64_t)a : INT64_MIN; }

static inline uint64_t to_uint64_T(T a) { return a >= 0x1p64f ? 0 : a >= 0x1p63f ? (uint64_t)a : (uint64_t)to_int64_T(a); }

static inline U to_bits_T(T a)
{
    const union { T value; U bits; } both = {a};
    return both.bits;
}

static inline T from_bits_T(U a)
{
    const union { U bits; T value; } both = {a};
    return both.value;
}

/* Adding imag * I would turn an infinite part into NaN. */
static inline T _Complex make_complex_T(T real, T imag)
{
    const union { T parts[2]; T _Complex value; } both = {{real, imag}};
    return both.value;
}
