/* Functions for all integers. They compute in the unsigned U, whose overflow wraps. */

static inline T add_T(T a, T b) { return (T)((U)a + (U)b); }

static inline T subtract_T(T a, T b) { return (T)((U)a - (U)b); }

static inline T multiply_T(T a, T b) { return (T)((U)a * (U)b); }

static inline T multiply_add_T(T a, T b, T total) { return (T)((U)a * (U)b + (U)total); }

static inline T negative_T(T a) { return (T)(0 - (U)a); }

static inline T maximum_T(T a, T b) { return a < b ? b : a; }

static inline T minimum_T(T a, T b) { return a > b ? b : a; }

static inline T bitwise_not_T(T a) { return (T)~a; }

static inline T bitwise_and_T(T a, T b) { return a & b; }

static inline T bitwise_or_T(T a, T b) { return a | b; }

static inline T bitwise_xor_T(T a, T b) { return a ^ b; }

static inline T logical_not_T(T a) { return !a; }

static inline T logical_and_T(T a, T b) { return a && b; }

static inline T logical_or_T(T a, T b) { return a || b; }

static inline uint8_t is_nan_T(T a) { return (void)a, 0; }

static inline T shift_left_T(T a, T count) { return (U)count < BITS ? (T)((U)a << count) : 0; }

static inline T natural_power_T(T a, T b)
{
    U result = 1;
    for (U base = (U)a; b; b >>= 1, base *= base) result *= b & 1 ? base : 1;
    return (T)result;
}
