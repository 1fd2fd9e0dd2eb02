"""The `cuda` target: kernels and a launcher that need only the CUDA runtime."""
