// The barrier across a grid, for the emulation in cuda_runtime.h.
#pragma once

#include "cuda_runtime.h"

namespace cooperative_groups {

struct grid_group {
    void sync() const { cuda_on_cpu::wait(cuda_on_cpu::AT_GRID); }
};

inline grid_group this_grid() { return {}; }

}
