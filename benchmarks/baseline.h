/* The vector operations of baseline.py, for W lanes. */
#include <immintrin.h>
#include <string.h>
#define INLINE static inline __attribute__((always_inline))
#if W == 16
typedef __m512 V;
V _ZGVeN16v_expf(V) __attribute__((const)), _ZGVeN16v_logf(V) __attribute__((const));
#define EXP _ZGVeN16v_expf
#define LOG _ZGVeN16v_logf
#define OP(f) _mm512_##f##_ps
#define IF(a, test, b, yes, no) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, test), no, yes)
#define GATHER(t, x) _mm512_i32gather_ps(_mm512_cvttps_epi32(x), t, 4)
#define LOW {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}
#else
typedef __m256 V;
V _ZGVdN8v_expf(V) __attribute__((const)), _ZGVdN8v_logf(V) __attribute__((const));
#define EXP _ZGVdN8v_expf
#define LOG _ZGVdN8v_logf
#define OP(f) _mm256_##f##_ps
#define IF(a, test, b, yes, no) _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, test))
#define GATHER(t, x) _mm256_i32gather_ps(t, _mm256_cvttps_epi32(x), 4)
#define LOW {0, 8, 1, 9, 2, 10, 3, 11}
#endif
typedef int I __attribute__((vector_size(4 * W)));
#define S OP(set1)
INLINE V known(V x, V value) { return IF(x, _CMP_ORD_Q, x, value, S(0)); }
INLINE V gaussian(V x, float mean, float q, float c) { V d = x - mean; return known(x, d * d * q + c); }
INLINE V binary(V x, float no, float yes) { return known(x, IF(x, _CMP_EQ_OQ, S(1), S(yes), S(no))); }
INLINE V table(V x, const float *t) { return known(x, GATHER(t, known(x, x))); }
INLINE V add(V a, V b) { V hi = OP(max)(a, b); return hi + LOG(1 + EXP(OP(max)(OP(min)(a, b) - hi, S(-30)))); }
INLINE void transpose(const float *rows, long stride, V *out) {
    V a[W], b[W];
    const I low = LOW, high = low + W / 2;
    _Pragma("GCC unroll 16") for (int r = 0; r < W; r++) a[r] = OP(loadu)(rows + r * stride);
    _Pragma("GCC unroll 4") for (int step = 1; step < W; step *= 2) {
        _Pragma("GCC unroll 8") for (int r = 0; r < W / 2; r++) {
            b[2 * r] = __builtin_shuffle(a[r], a[r + W / 2], low);
            b[2 * r + 1] = __builtin_shuffle(a[r], a[r + W / 2], high);
        }
        _Pragma("GCC unroll 16") for (int r = 0; r < W; r++) a[r] = b[r];
    }
    _Pragma("GCC unroll 16") for (int r = 0; r < W; r++) out[r] = a[r];
}
INLINE void load_block(const float *rows, long columns, V *x) {
    if (columns < W) for (int r = 0; r < W; r++) for (int c = 0; c < columns; c++) x[c][r] = rows[r * columns + c];
    else for (long c = 0; c < columns; c += W) { long at = c + W > columns ? columns - W : c; transpose(rows + at, columns, x + at); }
}
