// The baseline: a re-implementation of SPNC's GPU technique, not SPNC itself. A thread takes one row through
// straight-line code in the float32 log domain, with literal parameters and pairwise log-sum-exp. It trusts its input.
#include <math.h>

#include "device.cu"

static __device__ float gaussian(float x, float mean, float scale, float peak) { return x != x ? 0 : (x - mean) * (x - mean) * scale + peak; }
static __device__ float binary(float x, float if_zero, float if_one) { return x != x ? 0 : x == 0 ? if_zero : if_one; }
static __device__ float table(float x, const float *entries) { return x != x ? 0 : entries[(int)x]; }
static __device__ float add(float a, float b) { return fmaxf(a, b) + log1pf(expf(-fabsf(a - b))); }

static __global__ void baseline_kernel(const float *rows, size_t count, int columns, float *out)
{
    if (thread_number() >= count) return;
    const float *x = rows + thread_number() * columns;
#include "operations.h"
}

extern "C" int baseline(const float *rows, size_t count, int columns, float *out)
{
    return launch_and_wait(baseline_kernel, count, rows, count, columns, out);
}
