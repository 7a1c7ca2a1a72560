"""Install Tilewright as a user would, outside the checkout and with no C compiler on PATH, and tune a kernel.

It is installed twice into fresh environments: from a wheel built here, and from this repository's git URL, which
holds what has been committed. Neither has any extra.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]

KERNEL = """
from tilewright import te

def product(n):
    a, b = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    k = te.reduce_axis((0, n), name="k")
    return [a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")]
"""

USE = """
import numpy as np, tilewright as tw
from kernel import product

x, y = np.random.default_rng(0).random((2, 192, 192), np.float32)
np.testing.assert_allclose(tw.build(product(192))(x, y), x @ y, rtol=1e-4)
print(tw.__file__)
"""


def check(origin: str, requirement: str, folder: Path) -> None:
    venv.create(folder / "venv", with_pip=True)
    tools = folder / "venv" / "bin"
    (tools / "git").symlink_to(shutil.which("git"))
    environment = {**os.environ, "PATH": str(tools), "TILEWRIGHT_DB": str(folder / "records.db")}
    environment.pop("PYTHONPATH", None)
    (folder / "kernel.py").write_text(KERNEL)

    def run(*command: str) -> str:
        return subprocess.run(
            command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    run("python", "-m", "pip", "install", "--quiet", "--constraint", str(REPOSITORY / "constraints.txt"), requirement)
    result = json.loads(run("tilewright", "tune", "kernel.py:product", "--args", "192", "--trials", "8", "--json"))
    location = Path(run("python", "-c", USE).strip())
    installed = {package["name"].lower() for package in json.loads(run("python", "-m", "pip", "list", "--format=json"))}
    assert not installed & {"jinja2", "lightgbm", "matplotlib", "scipy"}, f"an extra's package came too: {installed}"
    run("tilewright", "doctor")
    assert location.is_relative_to(folder), f"imported the wrong copy: {location}"
    assert result["trials"] > 1 and result["best_s"] < result["naive_s"], result
    print(f"{origin}: {result['trials']} trials, {result['naive_s'] / result['best_s']:.0f}x the naive loops, verified")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, REPOSITORY], check=True)
        [wheel] = folder.glob("*.whl")
        check("wheel", str(wheel), folder / "from-wheel")
        check("git URL", f"git+{REPOSITORY.as_uri()}", folder / "from-git")


if __name__ == "__main__":
    main()
