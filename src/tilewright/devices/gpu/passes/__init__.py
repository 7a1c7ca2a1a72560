"""From loop IR with bound loops to GPU kernels and their launches."""
