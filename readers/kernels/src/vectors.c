#include <string.h>

#include "pixels.h"

#define INLINE static inline __attribute__((always_inline))

enum { HALF = 1 << (WEIGHT_BITS - 1), BAND_ROWS = LANE / WIDE_PIXEL };

/* Each instruction set supplies `blend` for one LANE, `pick` for 16 bytes and `put` for a PATTERN of floats. The loops
 * around them are shared. */
typedef void Blend(uint8_t *out, const uint8_t *in, ptrdiff_t stride, const int32_t *weights, ptrdiff_t count);
typedef void Pick(uint8_t *out, const uint8_t *in, const uint8_t *picks);
typedef void Put(float *out, const float *values);

INLINE void convolve_with(Blend blend, uint8_t *out, ptrdiff_t line_bytes, const uint8_t *in, ptrdiff_t stride,
                          Taps taps) {
    for (ptrdiff_t line = 0; line < taps.lines; line++) {
        const uint8_t *first = in + taps.firsts[line] * stride;
        for (ptrdiff_t at = 0; at < line_bytes; at += LANE, out += LANE)
            blend(out, first + at, stride, taps.weights + line * taps.count, taps.count);
    }
}

INLINE void shuffle_with(Pick pick, uint8_t *out, const uint8_t *in, Shuffle how) {
    for (ptrdiff_t row = 0; row < how.rows; row++)
        for (ptrdiff_t step = 0; step < how.steps; step++)
            pick(out + row * how.out_stride + step * how.out_advance, in + row * how.in_stride + step * how.in_advance,
                 how.picks);
}

/* The compiler vectorises the next three by itself. */
INLINE void to_band(uint8_t *restrict band, const uint8_t *const *restrict rows, ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x++)
        for (int row = 0; row < BAND_ROWS; row++)
            memcpy(band + x * LANE + row * WIDE_PIXEL, rows[row] + x * WIDE_PIXEL, WIDE_PIXEL);
}

INLINE void from_band(uint8_t *restrict rows, ptrdiff_t stride, const uint8_t *restrict band, ptrdiff_t width) {
    for (ptrdiff_t x = 0; x < width; x++)
        for (int row = 0; row < BAND_ROWS; row++)
            memcpy(rows + row * stride + x * WIDE_PIXEL, band + x * LANE + row * WIDE_PIXEL, WIDE_PIXEL);
}

INLINE void to_floats_with(Put put, float *restrict out, const uint8_t *restrict in, size_t count,
                           const float *restrict scale, const float *restrict shift) {
    for (; count >= PATTERN; count -= PATTERN, in += PATTERN, out += PATTERN) {
        float values[PATTERN];
        for (int n = 0; n < PATTERN; n++)
            values[n] = in[n] * scale[n] + shift[n];
        put(out, values);
    }
    for (size_t n = 0; n < count; n++)
        out[n] = in[n] * scale[n] + shift[n];
}

#define DEFINE_VECTORS(set, target)                                                                                    \
    target static void set##_convolve(uint8_t *out, ptrdiff_t line_bytes, const uint8_t *in, ptrdiff_t stride,         \
                                      const Taps *taps) {                                                              \
        convolve_with(set##_blend, out, line_bytes, in, stride, *taps);                                                \
    }                                                                                                                  \
    target static void set##_to_band(uint8_t *band, const uint8_t *const *rows, ptrdiff_t width) {                     \
        to_band(band, rows, width);                                                                                    \
    }                                                                                                                  \
    target static void set##_from_band(uint8_t *rows, ptrdiff_t stride, const uint8_t *band, ptrdiff_t width) {        \
        from_band(rows, stride, band, width);                                                                          \
    }                                                                                                                  \
    target static void set##_shuffle(uint8_t *out, const uint8_t *in, const Shuffle *how) {                            \
        shuffle_with(set##_pick, out, in, *how);                                                                       \
    }                                                                                                                  \
    target static void set##_to_floats(float *out, const uint8_t *in, size_t count, const float *scale,                \
                                       const float *shift) {                                                           \
        to_floats_with(set##_put, out, in, count, scale, shift);                                                       \
    }                                                                                                                  \
    static const Vectors set = {#set, set##_convolve, set##_to_band, set##_from_band, set##_shuffle, set##_to_floats}

INLINE void plain_blend(uint8_t *out, const uint8_t *in, ptrdiff_t stride, const int32_t *weights, ptrdiff_t count) {
    int32_t sums[LANE];
    for (int n = 0; n < LANE; n++)
        sums[n] = HALF;
    for (ptrdiff_t tap = 0; tap < count; tap++)
        for (int n = 0; n < LANE; n++)
            sums[n] += in[tap * stride + n] * weights[tap];
    for (int n = 0; n < LANE; n++) {
        int32_t value = sums[n] >> WEIGHT_BITS;
        out[n] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}

INLINE void plain_pick(uint8_t *out, const uint8_t *in, const uint8_t *picks) {
    for (int n = 0; n < 16; n++)
        out[n] = in[picks[n]];
}

INLINE void plain_put(float *out, const float *values) { memcpy(out, values, PATTERN * sizeof *out); }

DEFINE_VECTORS(plain, );

#if defined(__x86_64__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))

AVX2 INLINE void avx2_blend(uint8_t *out, const uint8_t *in, ptrdiff_t stride, const int32_t *weights,
                            ptrdiff_t count) {
    __m256i sums[4];
    for (int n = 0; n < 4; n++)
        sums[n] = _mm256_set1_epi32(HALF);
    for (ptrdiff_t tap = 0; tap < count; tap++, in += stride) {
        __m256i weight = _mm256_set1_epi32(weights[tap]);
        for (int n = 0; n < 4; n++) {
            __m256i values = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(in + 8 * n)));
            sums[n] = _mm256_add_epi32(sums[n], _mm256_mullo_epi32(values, weight));
        }
    }
    for (int n = 0; n < 4; n++)
        sums[n] = _mm256_srai_epi32(sums[n], WEIGHT_BITS);
    __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]), _mm256_packs_epi32(sums[2], sums[3]));
    /* Packing works within each half of a register, which leaves groups of four bytes out of order. */
    _mm256_storeu_si256((__m256i *)out, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

AVX2 INLINE void avx2_pick(uint8_t *out, const uint8_t *in, const uint8_t *picks) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)in);
    _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(bytes, _mm_loadu_si128((const __m128i *)picks)));
}

/* Batches of floats outgrow the cache, and an ordinary store would first read the memory that it replaces. */
AVX2 INLINE void avx2_put(float *out, const float *values) {
    if ((uintptr_t)out % sizeof(__m128))
        plain_put(out, values);
    else
        for (int n = 0; n < PATTERN; n += 4)
            _mm_stream_ps(out + n, _mm_loadu_ps(values + n));
}

DEFINE_VECTORS(avx2, AVX2);
static const Vectors *best_vectors(void) { return __builtin_cpu_supports("avx2") ? &avx2 : &plain; }

#elif defined(__aarch64__)
#include <arm_neon.h>

INLINE void neon_blend(uint8_t *out, const uint8_t *in, ptrdiff_t stride, const int32_t *weights, ptrdiff_t count) {
    int32x4_t sums[8];
    for (int n = 0; n < 8; n++)
        sums[n] = vdupq_n_s32(HALF);
    for (ptrdiff_t tap = 0; tap < count; tap++, in += stride) {
        for (int n = 0; n < 4; n++) {
            int16x8_t values = vreinterpretq_s16_u16(vmovl_u8(vld1_u8(in + 8 * n)));
            sums[2 * n] = vmlaq_n_s32(sums[2 * n], vmovl_s16(vget_low_s16(values)), weights[tap]);
            sums[2 * n + 1] = vmlaq_n_s32(sums[2 * n + 1], vmovl_high_s16(values), weights[tap]);
        }
    }
    for (int n = 0; n < 4; n++) {
        int16x8_t upper = vcombine_s16(vshrn_n_s32(sums[2 * n], 16), vshrn_n_s32(sums[2 * n + 1], 16));
        vst1_u8(out + 8 * n, vqshrun_n_s16(upper, WEIGHT_BITS - 16));
    }
}

INLINE void neon_pick(uint8_t *out, const uint8_t *in, const uint8_t *picks) {
    vst1q_u8(out, vqtbl1q_u8(vld1q_u8(in), vld1q_u8(picks)));
}

INLINE void neon_put(float *out, const float *values) { plain_put(out, values); }

DEFINE_VECTORS(neon, );
static const Vectors *best_vectors(void) { return &neon; } /* every 64-bit Arm processor has it */

#else
static const Vectors *best_vectors(void) { return &plain; }
#endif

const Vectors *vectors = &plain;

void choose_vectors(bool best) { vectors = best ? best_vectors() : &plain; }
