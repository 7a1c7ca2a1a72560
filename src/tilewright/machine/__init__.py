"""Machines as values, and what the operating system says about this one."""

from tilewright.machine.description import MAX_THREADS, GpuLimits, GpuTarget, Target, checked_threads

__all__ = ["MAX_THREADS", "GpuLimits", "GpuTarget", "Target", "checked_threads"]
