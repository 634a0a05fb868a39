/* Functions for int32 alone, which take the place of those for every type. */

static inline int32_t clip_i32(int32_t a, int32_t low, int32_t high)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT) && !MODELSPAN_VECTORS
    /* Arm saturates in one instruction, which GCC does not find in a loop. */
    if (low == -128 && high == 127) return (int32_t)__builtin_arm_ssat(a, 8);
    if (low == 0 && high == 255) return (int32_t)__builtin_arm_usat(a, 8);
    if (low == -32768 && high == 32767) return (int32_t)__builtin_arm_ssat(a, 16);
#endif
    return minimum_i32(maximum_i32(a, low), high);
}
