"""Another tool's rules for the types of results, and the code to which they apply."""

import sys
from collections.abc import Sequence
from contextlib import _GeneratorContextManager
from types import ModuleType

from tilewright.ir import promotion

_LANGUAGE = ("tilewright.ir.", "tilewright.te.", "tilewright.adapter.")


class Dialect(promotion.Rules):
    """The types of results. They are NumPy's, and a subclass overrides the methods in which its tool differs."""

    def in_force(self) -> _GeneratorContextManager[None]:
        """A context, or a decorator, inside which arithmetic follows these rules."""
        return promotion.following(self)

    @property
    def is_in_force(self) -> bool:
        """Whether the caller is inside `in_force`."""
        return promotion.of_formula() is self

    def claim_scripts(self, package: str, names: Sequence[str]) -> None:
        """Apply the rules outside `in_force` too, in a file where the first module of these `names` is of `package`."""
        passed_over = (*_LANGUAGE, f"{package}.")

        def claim() -> Dialect | None:
            frame = sys._getframe(1)
            while frame.f_back and str(frame.f_globals.get("__name__")).startswith(passed_over):
                frame = frame.f_back
            for name in names:
                if isinstance(module := frame.f_globals.get(name), ModuleType):
                    return self if module.__name__.startswith(package) else None
            return None

        promotion.claims.append(claim)
