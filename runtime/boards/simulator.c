/* Runs the file `flash` on libsimavr: simulator CHIP STACK_LIMIT. The simavr command can neither feed a program nor
 * count past a timer's 16 bits. See avr.h for the other side. */
#include <simavr/sim_avr.h>
#include <simavr/sim_io.h>
#include <stdio.h>
#include <stdlib.h>

#include "status.h"

enum { GPIOR0 = 0x3E, GPIOR1 = 0x4A, GPIOR2 = 0x4B };

static avr_cycle_count_t latched;

static uint8_t read_input(avr_t *avr, avr_io_addr_t address, void *file) { return (uint8_t)getc(file); }
static void write_output(avr_t *avr, avr_io_addr_t address, uint8_t byte, void *file) { putc(byte, file); }
static void latch(avr_t *avr, avr_io_addr_t address, uint8_t shift, void *unused) { latched = avr->cycle >> shift; }
static void finish(avr_t *avr, avr_io_addr_t address, uint8_t status, void *unused) { exit(status); }

static uint8_t read_latched(avr_t *avr, avr_io_addr_t address, void *unused)
{
    const uint8_t byte = (uint8_t)latched;
    latched >>= 8;
    return byte;
}

int main(int count, char **arguments)
{
    avr_t *avr = count == 3 ? avr_make_mcu_by_name(arguments[1]) : NULL;
    FILE *flash = fopen("flash", "rb"), *in = fopen("in", "rb"), *out = fopen("out", "wb");
    if (!avr || !flash || !in || !out || avr_init(avr)) return 1;
    avr->codeend = (uint32_t)fread(avr->flash, 1, avr->flashend + 1, flash);
    avr->data = realloc(avr->data, 0x10000); /* simavr reports a wild access, but still makes it */
    avr_register_io_read(avr, GPIOR0, read_input, in);
    avr_register_io_write(avr, GPIOR0, write_output, out);
    avr_register_io_read(avr, GPIOR1, read_latched, NULL);
    avr_register_io_write(avr, GPIOR1, latch, NULL);
    avr_register_io_write(avr, GPIOR2, finish, NULL);

    const int limit = atoi(arguments[2]);
    for (int steps_too_low = 0;;) {
        const avr_flashaddr_t before = avr->pc;
        if (avr_run(avr) != cpu_Running || avr->pc == 0 || avr->pc == before) return BOARD_FAULT; /* or reset, or abort */
        /* The stack pointer is written a byte at a time, so it can be too low for two steps without harm. */
        const int stack = avr->data[R_SPH] << 8 | avr->data[R_SPL];
        steps_too_low = stack < limit || stack > avr->ramend + 0x100 ? steps_too_low + 1 : 0;
        if (steps_too_low > 2) return BOARD_OVERFLOW;
    }
}
