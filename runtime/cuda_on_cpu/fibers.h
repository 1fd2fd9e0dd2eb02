// CUDA's threads, as fibers. Each warp runs as far as it can before the next one starts, and so does each thread within
// a warp; `is_reversed` turns both orders round. A missing barrier gives wrong results in at least one of the two.
#pragma once

// GCC 12 can rewrite a loop's addresses as offsets from null, take that for a crash, and drop the stores after it.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-ivopts", "fp-contract=off")
#endif

#include <sys/mman.h>
#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__
#define __align__(bytes)
// This turns `extern __shared__ unsigned char dynamic_shared_memory[];` into the declaration of a pointer.
#define dynamic_shared_memory (*cuda_on_cpu_shared)
__attribute__((visibility("hidden"))) unsigned char (*cuda_on_cpu_shared)[];

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuda_on_cpu {
namespace {

constexpr unsigned WARP = 32;
constexpr size_t STACK_BYTES = 128 << 10;
constexpr int GARBAGE = 0x7b; // fills new memory: a huge number, and an index far outside any table

enum State { READY, AT_WARP, AT_BLOCK, AT_GRID, DONE };

struct Thread {
    ucontext_t context;
    State state;
    uint64_t offered;        // to its warp
    const uint64_t *offers;  // of its warp, at their latest meeting
};

bool is_reversed;
ucontext_t scheduler;
Thread *current;
const std::function<void()> *kernel;

[[noreturn]] void fail(const char *why)
{
    fprintf(stderr, "cuda_on_cpu: %s\n", why);
    abort();
}

void wait(State state)
{
    current->state = state;
    swapcontext(&current->context, &scheduler);
}

void start()
{
    (*kernel)();
    current->state = DONE;
}

size_t in_order(size_t position, size_t count) { return is_reversed ? count - 1 - position : position; }

// Runs each member, and gives the place where all of them wait. Threads that wait in different places would hang a GPU.
template <class Member, class Run> State run_all(std::vector<Member> &members, Run run)
{
    State common = READY;
    for (size_t turn = 0; turn < members.size(); turn++) {
        const size_t number = in_order(turn, members.size());
        const State state = run(members[number], number);
        if (turn && state != common) fail("only some of the threads reached a barrier");
        common = state;
    }
    return common;
}

struct Warp {
    std::vector<Thread> threads = std::vector<Thread>(WARP);
    uint64_t offers[WARP];

    State run(size_t number)
    {
        for (;;) {
            const State state = run_all(threads, [&](Thread &thread, size_t lane) {
                threadIdx = dim3(number * WARP + lane, 0, 0);
                current = &thread;
                thread.offers = offers;
                swapcontext(&scheduler, &thread.context);
                return thread.state;
            });
            if (state != AT_WARP) return state;
            for (unsigned lane = 0; lane < WARP; lane++) offers[lane] = threads[lane].offered;
        }
    }
};

struct Block {
    dim3 index;
    std::vector<Warp> warps;
    std::vector<unsigned char> shared;
    char *stacks;

    Block(dim3 index, size_t shared_bytes) : index(index), warps(blockDim.x / WARP), shared(shared_bytes, GARBAGE)
    {
        stacks = (char *)mmap(nullptr, blockDim.x * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (stacks == MAP_FAILED) fail("there is no memory for the threads");
        for (unsigned number = 0; number < blockDim.x; number++) {
            ucontext_t &context = warps[number / WARP].threads[number % WARP].context;
            getcontext(&context);
            context.uc_stack.ss_sp = stacks + number * STACK_BYTES;
            context.uc_stack.ss_size = STACK_BYTES;
            context.uc_link = &scheduler;
            makecontext(&context, start, 0);
        }
    }

    ~Block() { munmap(stacks, blockDim.x * STACK_BYTES); }

    State run()
    {
        blockIdx = index;
        cuda_on_cpu_shared = reinterpret_cast<unsigned char (*)[]>(shared.data());
        State state;
        do state = run_all(warps, [](Warp &warp, size_t number) { return warp.run(number); });
        while (state == AT_BLOCK);
        return state;
    }
};

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, bool is_cooperative, const std::function<void()> &body)
{
    gridDim = grid, blockDim = block, kernel = &body;
    const size_t count = (size_t)grid.x * grid.y;
    std::vector<std::unique_ptr<Block>> resident;
    for (size_t turn = 0; turn < count; turn++) {
        const size_t number = is_cooperative ? turn : in_order(turn, count);
        resident.push_back(std::make_unique<Block>(dim3(number % grid.x, number / grid.x, 0), shared_bytes));
        if (is_cooperative && turn + 1 < count) continue;
        while (run_all(resident, [](std::unique_ptr<Block> &one, size_t) { return one->run(); }) == AT_GRID)
            if (!is_cooperative) fail("a barrier across the grid needs a cooperative launch");
        resident.clear();
    }
}

const uint64_t *meet(unsigned mask, uint64_t offered)
{
    if (mask != 0xffffffffu) fail("only whole warps are emulated");
    current->offered = offered;
    wait(AT_WARP);
    return current->offers;
}

}
}

extern "C" void cuda_on_cpu_reverse(int is_reversed) { cuda_on_cpu::is_reversed = is_reversed; }

static inline void __syncthreads() { cuda_on_cpu::wait(cuda_on_cpu::AT_BLOCK); }
static inline void __syncwarp(unsigned mask = 0xffffffffu) { cuda_on_cpu::meet(mask, 0); }

static inline int __any_sync(unsigned mask, int condition)
{
    const uint64_t *offers = cuda_on_cpu::meet(mask, condition != 0);
    for (unsigned lane = 0; lane < cuda_on_cpu::WARP; lane++)
        if (offers[lane]) return 1;
    return 0;
}

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int distance)
{
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    const uint64_t *offers = cuda_on_cpu::meet(mask, bits);
    memcpy(&value, &offers[(threadIdx.x ^ distance) % cuda_on_cpu::WARP], sizeof value);
    return value;
}

template <class T> static T atomicAdd(T *total, T value)
{
    const T before = *total;
    *total += value;
    return before;
}

static inline float __fmul_rn(float a, float b) { return a * b; }
static inline float __fdiv_rn(float a, float b) { return a / b; }
static inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
static inline double __dmul_rn(double a, double b) { return a * b; }
static inline double __ddiv_rn(double a, double b) { return a / b; }
static inline double __fma_rn(double a, double b, double c) { return std::fma(a, b, c); }
