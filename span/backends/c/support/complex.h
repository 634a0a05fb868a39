/* Functions for complex numbers, whose parts have the type R. */

static inline T negative_T(T a) { return -a; }

static inline R abs_T(T a) { return cabs_F(a); }

static inline R real_T(T a) { return creal_F(a); }

static inline R imag_T(T a) { return cimag_F(a); }

static inline T power_T(T a, T b) { return b == 0 ? 1 : cpow_F(a, b); }

static inline T expm1_T(T a) { return 2 * cexp_F(a / 2) * csinh_F(a / 2); }

static inline T log1p_T(T a) { return clog_F(1 + a); }

static inline uint8_t is_nan_T(T a) { return a != a; }

static inline uint8_t is_inf_T(T a) { return isinf(creal_F(a)) || isinf(cimag_F(a)); }

static inline uint8_t equal_T(T a, T b) { return a == b; }

static inline uint8_t not_equal_T(T a, T b) { return a != b; }

static inline T where_T(uint8_t condition, T a, T b) { return condition ? a : b; }

static inline T multiply_add_T(T a, T b, T total) { return a * b + total; }

/* Stockham's transform of any length, a pass for each prime factor. Returns whichever of x and y holds the result. */
static inline T *fourier_T(T *x, T *y, const T *roots, ptrdiff_t length)
{
    for (ptrdiff_t done = 1, radix = 2; done < length; done *= radix) {
        while (length / done % radix) ++radix;
        const ptrdiff_t rest = length / done / radix;
        for (ptrdiff_t frequency = 0; frequency < done * radix; ++frequency) {
            for (ptrdiff_t start = 0; start < rest; ++start) {
                const T *terms = x + frequency % done * radix * rest + start;
                T total = terms[0];
                for (ptrdiff_t term = 1, turn = 0; term < radix; ++term) {
                    turn += frequency * rest;
                    if (turn >= length) turn -= length;
                    total += terms[term * rest] * roots[turn];
                }
                y[frequency * rest + start] = total;
            }
        }
        T *const spent = x;
        x = y, y = spent;
    }
    return x;
}
