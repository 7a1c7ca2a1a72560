"""What code is generated for: this machine, or one named by a target string."""

from tilewright.target.description import Target
from tilewright.target.host import available_threads
from tilewright.target.resolve import resolve_target, why_not_runnable

__all__ = ["Target", "available_threads", "resolve_target", "why_not_runnable"]
