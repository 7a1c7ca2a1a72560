"""The packages that only data sets need."""

from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.errors import Error


@contextmanager
def learn_extra() -> Iterator[None]:
    """Around the import of PyArrow, SciPy or PyTorch."""
    try:
        yield
    except ImportError as error:
        raise Error(f"this needs {error.name}; install it with: pip install 'tilewright[learn]'") from error
