// What the benchmark needs of a GPU besides the models: memory, and its two roofs.
#include <cuda_runtime.h>

template <class... Parameters, class... Arguments>
static int launch_and_wait(void (*kernel)(Parameters...), size_t threads, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.blockDim = dim3(128);
    config.gridDim = dim3((unsigned)((threads + 127) / 128));
    if (const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...)) return status;
    return cudaStreamSynchronize(0);
}

static __device__ size_t thread_number() { return (size_t)blockIdx.x * blockDim.x + threadIdx.x; }

struct alignas(16) Words { unsigned at[4]; };

static __global__ void copy_kernel(const Words *from, Words *to, size_t count)
{
    if (thread_number() < count) to[thread_number()] = from[thread_number()];
}

static __global__ void multiply_add_kernel(float *out, int turns, float factor)
{
    float sums[16], total = 0;
    for (int i = 0; i < 16; i++) sums[i] = (float)(i + threadIdx.x);
#pragma unroll 8
    for (int turn = 0; turn < turns; turn++)
        for (int i = 0; i < 16; i++) sums[i] = __fmaf_rn(sums[i], factor, 1.0f);
    for (int i = 0; i < 16; i++) total += sums[i];
    if (total < 0) *out = total; // it never is, but the compiler cannot know
}

extern "C" {

int allocate(void **memory, size_t bytes) { return cudaMalloc(memory, bytes); }
int release(void *memory) { return cudaFree(memory); }

int transfer(void *to, const void *from, size_t bytes, int is_upload)
{
    const cudaError_t status = cudaMemcpyAsync(to, from, bytes, is_upload ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost, 0);
    return status ? status : cudaStreamSynchronize(0);
}

int copy(const Words *from, Words *to, size_t bytes) { return launch_and_wait(copy_kernel, bytes / 16, from, to, bytes / 16); }

// Does 16 * turns multiply-adds in each thread.
int multiply_add(size_t threads, int turns) { return launch_and_wait(multiply_add_kernel, threads, (float *)nullptr, turns, 0.5f); }

}
