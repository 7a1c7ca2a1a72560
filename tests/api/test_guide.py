import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["guide.md", "programs.md"])
def test_the_examples_in_the_manual_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL)
    namespace = {}
    exec("\n".join(blocks), namespace)
    assert namespace["result"].best.median <= namespace["result"].default.median
