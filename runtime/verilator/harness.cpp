// Streams rows through a design that Verilator has translated, and checks its handshake.
#include <cstdint>
#include <cstring>
#include <random>

#include "Design.h"
#include "verilated.h"

namespace {
enum Fault { STOPPED = -1, CHANGED = -2, UNASKED = -3 };
constexpr int64_t PATIENCE = 1 << 20;  // clocks without a result
constexpr int64_t SPELL = 300;  // clocks with the same chances of a stall; long enough to fill the queue
constexpr unsigned CHANCES[] = {0, 10, 50, 95};  // per cent

void settle(Design &design)
{
    design.clk = 0;
    design.eval();
}

void tick(Design &design)
{
    design.clk = 1;
    design.eval();
}
}  // namespace

// Gives the number of clocks, or a fault.
extern "C" __attribute__((visibility("default"))) int64_t simulate(
    const char *rows, size_t row_bytes, size_t count, char *results, size_t result_bytes, bool stalls)
{
    VerilatedContext context;
    context.threads(1);
    context.randReset(2);
    Design design(&context);
    design.rst = 1;
    settle(design);
    tick(design);
    design.rst = design.in_valid = 0;

    std::mt19937 random(count);
    unsigned source_stalls = 0, sink_stalls = 0;
    size_t sent = 0, received = 0;
    bool is_waiting = false;
    int64_t clocks = 0;
    for (int64_t last_result = 0; received < count; clocks++) {
        if (stalls && clocks % SPELL == 0) {
            source_stalls = CHANCES[random() % 3];
            sink_stalls = CHANCES[random() % 4];
        }
        if (!design.in_valid) {
            design.in_valid = sent < count && random() % 100 >= source_stalls;
            std::memcpy(&design.in_data, rows + (design.in_valid ? sent : random() % count) * row_bytes, row_bytes);
        }
        design.out_ready = random() % 100 >= sink_stalls;
        settle(design);

        char *result = results + received * result_bytes;
        if (is_waiting && (!design.out_valid || std::memcmp(result, &design.out_data, result_bytes))) return CHANGED;
        if (design.out_valid && received == sent) return UNASKED;
        if (clocks - last_result > PATIENCE) return STOPPED;
        if (design.out_valid) std::memcpy(result, &design.out_data, result_bytes);
        if (design.out_valid && design.out_ready) received++, last_result = clocks;
        is_waiting = design.out_valid && !design.out_ready;
        const bool is_taken = design.in_valid && design.in_ready;
        tick(design);
        if (is_taken) sent++, design.in_valid = 0;
    }
    design.final();
    return clocks;
}
