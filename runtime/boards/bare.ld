/* For the boards under QEMU. The stack is at the bottom of RAM, so that an overflow faults. It gets what static data
 * would leave of the board's RAM; the data itself lies in a second bank of that size, which only the emulator has. */
ENTRY(board_reset)
SECTIONS
{
    .text board_flash : { KEEP(*(.vectors)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    board_data_image = ALIGN(4);
    board_data = ALIGN(board_stack_limit + board_ram_size, 16);
    .data board_data : AT(board_data_image) { *(.data .data.* .sdata .sdata.*) }
    board_data_end = board_data + SIZEOF(.data);
    .bss ALIGN(board_data_end, 16) (NOLOAD) : AT(ADDR(.bss)) { *(.bss .bss.* .sbss .sbss.* COMMON) }
    board_bss_end = ADDR(.bss) + SIZEOF(.bss);
    board_stack_top = (board_stack_limit + board_ram_size - (board_bss_end - board_data)) & ~15;
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab* .eh_frame) }
}
