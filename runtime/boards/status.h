/* The emulator's exit status. */
enum { BOARD_DONE = 0, BOARD_FAULT = 70, BOARD_OVERFLOW = 71 };
