"""The automatic space for CPUs."""
