/* Functions for every element type T. See span/backends/c/scalars.py for the other placeholders. */

static inline uint8_t equal_T(T a, T b) { return a == b; }

static inline uint8_t not_equal_T(T a, T b) { return a != b; }

static inline uint8_t less_T(T a, T b) { return a < b; }

static inline uint8_t less_equal_T(T a, T b) { return a <= b; }

static inline uint8_t greater_T(T a, T b) { return a > b; }

static inline uint8_t greater_equal_T(T a, T b) { return a >= b; }

static inline T where_T(uint8_t condition, T a, T b) { return condition ? a : b; }

static inline T clip_T(T a, T low, T high) { return minimum_T(maximum_T(a, low), high); }

/* The order of sorting, in which NaN is above every number. */
static inline int above_T(T a, T b) { return a > b || (is_nan_T(a) && !is_nan_T(b)); }

static inline int ranks_before_T(const T *values, int64_t a, int64_t b, int largest)
{
    if (above_T(values[a], values[b])) return largest;
    return above_T(values[b], values[a]) ? !largest : a < b;
}

static inline void sift_down_T(const T *values, int64_t *heap, ptrdiff_t parent, ptrdiff_t count, int largest)
{
    const int64_t sinking = heap[parent];
    for (ptrdiff_t child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && ranks_before_T(values, heap[child + 1], heap[child], largest)) ++child;
        if (!ranks_before_T(values, heap[child], sinking, largest)) break;
        heap[parent] = heap[child];
    }
    heap[parent] = sinking;
}

/* Heapsort that stops early: the positions of the best k values end `heap`, the very best last. */
static inline void rank_T(const T *values, int64_t *heap, ptrdiff_t count, ptrdiff_t k, int largest)
{
    for (ptrdiff_t i = 0; i < count; ++i) heap[i] = i;
    for (ptrdiff_t i = count / 2; i-- > 0;) sift_down_T(values, heap, i, count, largest);
    for (; k > 0; --k) {
        const int64_t best = heap[0];
        heap[0] = heap[--count];
        sift_down_T(values, heap, 0, count, largest);
        heap[count] = best;
    }
}
