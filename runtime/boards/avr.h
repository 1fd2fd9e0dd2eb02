/* The AVR's side of simulator.c, which listens on the three general-purpose I/O registers. avr-libc starts the program. */
#include <avr/io.h>
#include <stddef.h>
#include <stdint.h>

#include "status.h"

#define BOARD_INLINE static inline __attribute__((always_inline))

extern uint8_t board_stack_limit[] __asm__("__heap_start");

static void board_read(void *data, size_t size)
{
    for (uint8_t *byte = data; size--;) *byte++ = GPIOR0;
}

static void board_write(const void *data, size_t size)
{
    for (const uint8_t *byte = data; size--;) GPIOR0 = *byte++;
}

__attribute__((noreturn)) static void board_exit(uint8_t status)
{
    for (;;) GPIOR2 = status;
}

BOARD_INLINE uint32_t board_cycles(uint8_t shift)
{
    union { uint8_t bytes[4]; uint32_t whole; } cycles;
    GPIOR1 = shift;
    for (uint8_t at = 0; at < 4; at++) cycles.bytes[at] = GPIOR1;
    return cycles.whole;
}

BOARD_INLINE uint8_t *board_stack_pointer(void) { return (uint8_t *)SP + 1; }
BOARD_INLINE uint32_t board_fine(void) { return board_cycles(0); }
BOARD_INLINE uint32_t board_coarse(void) { return board_cycles(16); }

static void board_nothing(void) {}
