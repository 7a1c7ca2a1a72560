"""Templates: an operator written together with its own search space."""

from tilewright.template.calls import template
from tilewright.template.knobs import Knobs

__all__ = ["Knobs", "template"]
