"""What a definition means, computed by NumPy. It shares no code with lowering, so that each can check the other."""

from tilewright.reference.evaluation import reference, reference_at

__all__ = ["reference", "reference_at"]
