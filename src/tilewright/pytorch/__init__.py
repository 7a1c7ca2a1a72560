"""The back end of `torch.compile`. PyTorch finds it by the name "tilewright", so only `explain` needs this import."""

from tilewright.extras import importing as _importing

with _importing("torch", "the back end of torch.compile"):
    from tilewright.pytorch.backend import backend
    from tilewright.pytorch.explaining import Explanation, explain

__all__ = ["Explanation", "backend", "explain"]
