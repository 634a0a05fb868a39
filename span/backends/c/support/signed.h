/* Functions for signed integers. Dividing by 0 gives 0, and the least integer over -1 wraps. */

static inline T abs_T(T a) { return a < 0 ? negative_T(a) : a; }

static inline T sign_T(T a) { return (T)((a > 0) - (a < 0)); }

static inline T divide_T(T a, T b) { return b == 0 ? 0 : b == -1 ? negative_T(a) : (T)(a / b); }

static inline T fmod_T(T a, T b) { return b == 0 || b == -1 ? 0 : (T)(a % b); }

static inline T floor_divide_T(T a, T b) { return (T)(divide_T(a, b) - (fmod_T(a, b) != 0 && (a < 0) != (b < 0))); }

/* The remainder with the sign of the divisor. */
static inline T mod_T(T a, T b)
{
    const T rest = fmod_T(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;
}

static inline T shift_right_T(T a, T count) { return (T)(a >> ((U)count < BITS ? count : BITS - 1)); }

/* A negative power truncates to 0, unless the base is 1 or -1. */
static inline T power_T(T a, T b) { return b >= 0 ? natural_power_T(a, b) : abs_T(a) != 1 ? 0 : b & 1 ? a : 1; }

/* A negative index counts from the end. One out of range gives -1. */
static inline ptrdiff_t position_T(T index, int64_t size)
{
    return index < -size || index >= size ? -1 : (ptrdiff_t)(index < 0 ? index + size : index);
}

/* One of the fields of a word, the lowest first. */
static inline int32_t field_T(uint32_t word, ptrdiff_t number, int bits)
{
    return (int32_t)(word << (32 - bits - bits * number)) >> (32 - bits);
}
