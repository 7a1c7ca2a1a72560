"""Runs the code blocks of a page of the manual, in order, as a reader would.

A block whose first line is a comment with a file's name is written to that file. One that cannot run in a test has
`<!-- not run: REASON -->` on the line above it.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tilewright import cli

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md")),
]

BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|c))\n")

# The pages show the budgets that a reader should use, and the tests cut them down.
SHORT_BUDGETS = {
    r"\b(seconds|trials)=\d+(?![.\d])": "trials=3",
    r"--seconds \d+": "--trials 2",
    r"num_measure_trials=\d+": "num_measure_trials=2",
    r"(\brows=|--rows )\d+": r"\g<1>5",
}


class Block(NamedTuple):
    why_not_run: str
    language: str
    code: str


def blocks(page):
    return [Block(*found) for found in BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))]


def run(page):
    """Run a page in the current folder, and return the names that its Python defined."""
    sys.modules["example"] = ModuleType("example")  # PyTorch's compiler imports the module of what it traces.
    names = vars(sys.modules["example"])
    for block in blocks(page):
        if block.why_not_run:
            continue
        code = block.code
        for usual, short in SHORT_BUDGETS.items():
            code = re.sub(usual, short, code)
        if file_name := FILE_NAME.match(code):
            Path(file_name[1]).write_text(code, encoding="utf-8")
        elif block.language == "python":
            exec(compile(code, page, "exec"), names)
        elif block.language == "sh":
            for line in code.splitlines():
                run_command(line)
    return names


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program != "tilewright":
        subprocess.run(line, shell=True, check=True)
    elif arguments[0] == "legacy":  # It takes over `import tvm`, so it needs a process of its own.
        subprocess.run([sys.executable, "-m", "tilewright", *arguments], check=True)
    else:
        try:
            cli.main(arguments)
        except SystemExit as ending:
            assert not ending.code, line
