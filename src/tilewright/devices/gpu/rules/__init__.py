"""The automatic space for GPUs."""
