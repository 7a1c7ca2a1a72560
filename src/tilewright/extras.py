"""The packages that a plain install lacks, and the error that says which extra brings each."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from tilewright.errors import Error

#: The smallest extra in pyproject.toml that has each package, by the name that it is imported under.
EXTRAS = {
    "cuda": "cuda",
    "distributed": "cluster",
    "jinja2": "report",
    "lightgbm": "trees",
    "matplotlib": "report",
    "pyarrow": "learn",
    "pyopencl": "opencl",
    "scipy": "learn",
    "torch": "torch",
}


@contextmanager
def importing(package: str, purpose: str, error: type[Error] = Error) -> Iterator[None]:
    """Goes around the import of `package`. `purpose` starts the message, as in "an HTML report"."""
    try:
        yield
    except ImportError as cause:
        advice = f"install Tilewright's {EXTRAS[package]} extra with: pip install 'tilewright[{EXTRAS[package]}]'"
        raise error(f"{purpose} needs the package {package} ({cause}); {advice}") from cause


def require(package: str, purpose: str, error: type[Error] = Error) -> None:
    """Refuse now, before a long run, what would fail at a later import. This takes no time, as it loads nothing."""
    with importing(package, purpose, error):
        if find_spec(package) is None:
            raise ModuleNotFoundError("it is not installed")
