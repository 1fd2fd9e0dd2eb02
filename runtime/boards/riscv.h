/* Start-up code and counters for QEMU's RISC-V board `virt`. */
#include <stddef.h>
#include <stdint.h>

#define BOARD_INLINE static inline __attribute__((always_inline))
#define BOARD_READ_WITH(instruction) ({ uint32_t value; __asm__ volatile(instruction : "=r"(value) : : "memory"); value; })

uintptr_t board_request(uintptr_t operation, const void *block);

#include "semihosting.h"

BOARD_INLINE uint8_t *board_stack_pointer(void) { return (uint8_t *)BOARD_READ_WITH("mv %0, sp"); }
BOARD_INLINE uint32_t board_fine(void) { return BOARD_READ_WITH("csrr %0, minstret"); }
BOARD_INLINE uint32_t board_coarse(void) { return BOARD_READ_WITH("csrr %0, time"); }

__attribute__((used)) void board_begin(void)
{
    /* Lock everything below RAM against writing, as flash would be. */
    __asm__ volatile("csrw pmpaddr0, %0\n csrw pmpcfg0, %1" : : "r"((uintptr_t)board_stack_limit >> 2), "r"(0x8D));
    board_start();
}

__asm__(".pushsection .vectors, \"ax\"\n .option push\n .option norvc\n .option norelax\n"
        ".global board_reset\n"
        "board_reset: la sp, board_stack_top\n la t0, board_fault\n csrw mtvec, t0\n tail board_begin\n"
        ".balign 4\n board_fault: mv a0, sp\n la sp, board_stack_top\n tail board_faulted\n"
        ".balign 16\n board_request: slli x0, x0, 0x1f\n ebreak\n srai x0, x0, 7\n"
        "board_nothing: ret\n"
        ".option pop\n .popsection");
