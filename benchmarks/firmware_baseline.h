/* The scalar operations of firmware_baseline.py. gcc decides which of them to inline. */
typedef float V;
float expf(float), logf(float), lgammaf(float);

#define LOG_ZERO -1e30f
#ifdef __FP_FAST_FMAF
#define FMA __builtin_fmaf
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif

static inline V add(V a, V b) { return a < b ? b + logf(1 + expf(a - b)) : a + logf(1 + expf(b - a)); }

/* One log in all, and no exp for the largest term. */
static inline V add_all(int count, const V *terms)
{
    int top = 0;
    V total = 1;
    for (int i = 1; i < count; i++) if (terms[i] > terms[top]) top = i;
    for (int i = 0; i < count; i++) if (i != top) total += expf(terms[i] - terms[top]);
    return terms[top] + logf(total);
}
#define ADD_ALL(count, ...) ({ const V terms[] = {__VA_ARGS__}; add_all(count, terms); })

static inline V gaussian(V x, float mean, float q, float c) { const V d = x - mean; return FMA(d * d, q, c); }

/* How many of the ascending points are at most x. */
static inline int search(V x, const float *points, int count)
{
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (points[middle] <= x) low = middle + 1; else count = middle;
    }
    return low;
}

static inline V piecewise(V x, const float *points, const float *heights, const float *slopes, int count)
{
    const int i = search(x, points, count) - (x == points[count - 1]);
    const V density = i ? FMA(x - points[i - 1], slopes[i], heights[i]) : heights[0];
    return density > 0 ? logf(density) : LOG_ZERO;
}
