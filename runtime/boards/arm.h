/* Start-up code and counters for QEMU's micro:bit (Cortex-M0) and MPS2 AN386 (Cortex-M4). */
#include <stddef.h>
#include <stdint.h>

#define BOARD_INLINE static inline __attribute__((always_inline))
#define BOARD_REGISTER(address) (*(volatile uint32_t *)(address))

BOARD_INLINE uintptr_t board_request(uintptr_t operation, const void *block)
{
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

#include "semihosting.h"

BOARD_INLINE uint8_t *board_stack_pointer(void)
{
    uint8_t *pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
    return pointer;
}

BOARD_INLINE uint32_t board_fine(void) { return -BOARD_REGISTER(0xE000E018); /* SysTick counts down */ }

BOARD_INLINE uint32_t board_coarse(void)
{
#ifdef __ARM_ARCH_6M__
    BOARD_REGISTER(0x40008040) = 1; /* capture TIMER0 */
    return BOARD_REGISTER(0x40008540);
#else
    return BOARD_REGISTER(0x40028014); /* the FPGA's 100 Hz counter */
#endif
}

__attribute__((used)) void board_begin(void)
{
#ifdef __ARM_ARCH_6M__
    BOARD_REGISTER(0x40008508) = 3; /* TIMER0 has 32 bits, */
    BOARD_REGISTER(0x40008510) = 9; /* runs at 16 MHz / 2^9, */
    BOARD_REGISTER(0x40008000) = 1; /* and starts */
#else
    BOARD_REGISTER(0xE000ED88) |= 0xF << 20; /* enable the FPU */
    BOARD_REGISTER(0xE000ED9C) = 0x10000010; /* this board ignores writes below RAM, so have the MPU forbid them: */
    BOARD_REGISTER(0xE000EDA0) = 27 << 1 | 1; /* 2^28 bytes */
    BOARD_REGISTER(0xE000ED94) = 5;
    __asm__ volatile("dsb\n isb");
#endif
    BOARD_REGISTER(0xE000E014) = 0xFFFFFF; /* SysTick has 24 bits, */
    BOARD_REGISTER(0xE000E018) = 0;
    BOARD_REGISTER(0xE000E010) = 5; /* and runs on the processor's clock */
    board_start();
}

/* The program runs on the process stack, which leaves the fault handler a sound one. */
__asm__(".pushsection .vectors, \"ax\"\n"
        ".word board_stack_top, board_reset, board_fault, board_fault\n"
        ".global board_reset\n"
        ".thumb_func\n board_reset: mov r0, sp\n msr psp, r0\n ldr r0, =2\n msr control, r0\n isb\n bl board_begin\n"
        ".thumb_func\n board_fault: mrs r0, psp\n bl board_faulted\n"
        ".thumb_func\n board_nothing: bx lr\n"
        ".ltorg\n .popsection");
