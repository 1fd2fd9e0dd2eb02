"""Prints kernel IR as LLVM assembly or as C. Neither printer knows what the kernel computes."""
