"""CUDA and OpenCL source from GPU kernels."""
