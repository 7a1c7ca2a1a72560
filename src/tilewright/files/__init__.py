"""Writing files without losing any."""
