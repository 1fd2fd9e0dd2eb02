// As much of CUDA as spncompile's kernels and launcher use, on the CPU. Put this folder on the include path, and
// compile one .cu file as C++17 with -ffp-contract=off. It is for checking results, and says nothing about speed.
//
// A stream does its work as late as CUDA allows, when something waits for it, so that a missing wait shows.
// The environment can change the emulated GPU: CUDA_ON_CPU_PROCESSORS, CUDA_ON_CPU_SHARED_BYTES (per multiprocessor)
// and CUDA_ON_CPU_MEMORY_BYTES.
#pragma once

#include <deque>
#include <map>

#include "fibers.h"

enum cudaError_t : int {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInvalidDevice = 101,
    cudaErrorNotReady = 600,
    cudaErrorCooperativeLaunchTooLarge = 720,
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaDevAttrCooperativeLaunch };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeDevice };
enum cudaLaunchAttributeID { cudaLaunchAttributeCooperative };
enum { cudaStreamNonBlocking = 1, cudaEventDisableTiming = 2 };

struct CUstream_st {
    std::deque<std::function<void()>> waiting;
    size_t started = 0;

    void run_until(size_t count)
    {
        while (started < count) {
            const std::function<void()> work = std::move(waiting.front());
            waiting.pop_front(), started++;
            work();
        }
    }
    size_t queued() const { return started + waiting.size(); }
};
typedef CUstream_st *cudaStream_t;

typedef struct CUevent_st {
    cudaStream_t stream;
    size_t position;
} *cudaEvent_t;

struct cudaPointerAttributes {
    cudaMemoryType type;
    int device;
};

struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    struct { int cooperative; } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

namespace cuda_on_cpu {
namespace {

constexpr size_t USUAL_SHARED_BYTES = 48 << 10; // a kernel must ask for more
constexpr size_t MOST_RESIDENT = 2;             // blocks per multiprocessor

CUstream_st default_stream;
std::map<void *, size_t> allocations;
std::map<void *, size_t> shared_limits; // by kernel

size_t setting(const char *name, size_t usual) { return getenv(name) ? strtoull(getenv(name), nullptr, 10) : usual; }
size_t processors() { return setting("CUDA_ON_CPU_PROCESSORS", 2); }
size_t shared_capacity() { return setting("CUDA_ON_CPU_SHARED_BYTES", 227 << 10); }

size_t resident_blocks(void *kernel, size_t shared_bytes)
{
    if (shared_bytes > (shared_limits.count(kernel) ? shared_limits[kernel] : USUAL_SHARED_BYTES)) return 0;
    return shared_bytes * MOST_RESIDENT <= shared_capacity() ? MOST_RESIDENT : shared_bytes <= shared_capacity();
}

// 0, 1 and 2 are the handles of the default streams.
cudaStream_t resolved(cudaStream_t stream) { return (uintptr_t)stream <= 2 ? &default_stream : stream; }

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work)
{
    resolved(stream)->waiting.push_back(std::move(work));
    return cudaSuccess;
}

cudaError_t allocate(void **memory, size_t bytes)
{
    if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
    memset(*memory, GARBAGE, bytes);
    return cudaSuccess;
}

}
}

static inline const char *cudaGetErrorString(cudaError_t status)
{
    switch (status) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    default: return "the emulated GPU refused";
    }
}

static inline cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
static inline cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }

static inline cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int)
{
    const size_t values[] = {cuda_on_cpu::processors(), cuda_on_cpu::shared_capacity(), 1};
    return *value = (int)values[attribute], cudaSuccess;
}

static inline cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    size_t total = bytes;
    for (const auto &allocation : cuda_on_cpu::allocations) total += allocation.second;
    if (total > cuda_on_cpu::setting("CUDA_ON_CPU_MEMORY_BYTES", SIZE_MAX)) return cudaErrorMemoryAllocation;
    const cudaError_t status = cuda_on_cpu::allocate(memory, bytes);
    if (!status) cuda_on_cpu::allocations[*memory] = bytes;
    return status;
}

static inline cudaError_t cudaFree(void *memory)
{
    if (memory && !cuda_on_cpu::allocations.erase(memory)) return cudaErrorInvalidValue;
    return free(memory), cudaSuccess;
}

static inline cudaError_t cudaMallocHost(void **memory, size_t bytes) { return cuda_on_cpu::allocate(memory, bytes); }
static inline cudaError_t cudaFreeHost(void *memory) { return free(memory), cudaSuccess; }

// Any memory of the host can stand for the GPU's.
static inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *)
{
    return *attributes = {cudaMemoryTypeDevice, 0}, cudaSuccess;
}

static inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream)
{
    return cuda_on_cpu::enqueue(stream, [=] { memcpy(to, from, bytes); });
}

static inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream)
{
    return cuda_on_cpu::enqueue(stream, [=] { memset(to, byte, bytes); });
}

static inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) { return *stream = new CUstream_st, cudaSuccess; }

static inline cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    stream = cuda_on_cpu::resolved(stream);
    return stream->run_until(stream->queued()), cudaSuccess;
}

static inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaStreamSynchronize(stream), delete stream, cudaSuccess; }
static inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { return *event = new CUevent_st(), cudaSuccess; }
static inline cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

static inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    stream = cuda_on_cpu::resolved(stream);
    return *event = {stream, stream->queued()}, cudaSuccess;
}

static inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    return cuda_on_cpu::enqueue(stream, [mark = *event] { if (mark.stream) mark.stream->run_until(mark.position); });
}

template <class Kernel> static cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int bytes)
{
    if ((size_t)bytes > cuda_on_cpu::shared_capacity()) return cudaErrorInvalidValue;
    return cuda_on_cpu::shared_limits[(void *)kernel] = bytes, cudaSuccess;
}

template <class Kernel>
static cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Kernel *kernel, int, size_t shared_bytes)
{
    return *blocks = (int)cuda_on_cpu::resident_blocks((void *)kernel, shared_bytes), cudaSuccess;
}

template <class... Parameters, class... Arguments>
static cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...), Arguments... arguments)
{
    using namespace cuda_on_cpu;
    const dim3 grid = config->gridDim, block = config->blockDim;
    const size_t shared_bytes = config->dynamicSmemBytes, resident = resident_blocks((void *)kernel, shared_bytes);
    const bool is_cooperative = config->numAttrs && config->attrs->val.cooperative;
    if (!grid.x || !grid.y || grid.y > 65535 || !block.x || block.x > 1024) return cudaErrorInvalidConfiguration;
    if (block.x % WARP || block.y * block.z * grid.z != 1) fail("only blocks of whole warps in one dimension are emulated");
    if (!kernel || !resident) return cudaErrorInvalidValue;
    if (is_cooperative && (size_t)grid.x * grid.y > resident * processors()) return cudaErrorCooperativeLaunchTooLarge;
    return enqueue(config->stream, [=] { run_grid(grid, block, shared_bytes, is_cooperative, [&] { kernel(arguments...); }); });
}
