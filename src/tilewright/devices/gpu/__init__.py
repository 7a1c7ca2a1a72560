"""GPUs, through CUDA or OpenCL."""
