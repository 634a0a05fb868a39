/* Functions for unsigned integers. Dividing by 0 gives 0. */

static inline T abs_T(T a) { return a; }

static inline T sign_T(T a) { return a != 0; }

static inline T divide_T(T a, T b) { return b == 0 ? 0 : (T)(a / b); }

static inline T fmod_T(T a, T b) { return b == 0 ? 0 : (T)(a % b); }

static inline T floor_divide_T(T a, T b) { return divide_T(a, b); }

static inline T mod_T(T a, T b) { return fmod_T(a, b); }

static inline T shift_right_T(T a, T count) { return count < BITS ? (T)(a >> count) : 0; }

static inline T power_T(T a, T b) { return natural_power_T(a, b); }

/* An index out of range gives -1. */
static inline ptrdiff_t position_T(T index, uint64_t size) { return index >= size ? -1 : (ptrdiff_t)index; }

/* One of the fields of a word, the lowest first. */
static inline int32_t field_T(uint32_t word, ptrdiff_t number, int bits)
{
    return (int32_t)(word >> bits * number & ((1u << bits) - 1));
}
