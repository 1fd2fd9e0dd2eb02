/* What the boards under QEMU share: the host's files, and the start of a C program. Needs board_request. */
#include "status.h"

extern uint8_t board_data_image[], board_data[], board_data_end[], board_bss_end[], board_stack_limit[];
static uintptr_t board_input, board_output;
int main(void);
void board_nothing(void);

enum { BOARD_OPEN = 1, BOARD_WRITE = 5, BOARD_READ = 6, BOARD_EXIT = 0x20 };

static uintptr_t board_host(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c)
{
    const uintptr_t block[] = {a, b, c};
    return board_request(operation, block);
}

__attribute__((noreturn)) static void board_exit(uintptr_t status)
{
    for (;;) board_host(BOARD_EXIT, 0x20026 /* the application ended */, status, 0);
}

static void board_read(void *data, size_t size)
{
    if (board_host(BOARD_READ, board_input, (uintptr_t)data, size)) board_exit(1);
}

static void board_write(const void *data, size_t size)
{
    if (board_host(BOARD_WRITE, board_output, (uintptr_t)data, size)) board_exit(1);
}

/* Runs on a fresh stack, and is told where the faulting one was. */
__attribute__((used)) void board_faulted(uintptr_t stack)
{
    board_exit(stack < (uintptr_t)board_stack_limit + 64 ? BOARD_OVERFLOW : BOARD_FAULT);
}

static void board_start(void)
{
    const uint8_t *image = board_data_image;
    for (volatile uint8_t *byte = board_data; byte < board_bss_end; byte++) *byte = byte < board_data_end ? *image++ : 0;
    board_input = board_host(BOARD_OPEN, (uintptr_t)"in", 1 /* rb */, 2);
    board_output = board_host(BOARD_OPEN, (uintptr_t)"out", 5 /* wb */, 3);
    main();
}
