"""The parts of compare.py, core.py and serving.py."""

import os

from platformdirs import user_cache_path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

#: Results, tuning records and MetaSchedule's kernels. They belong to one machine, so they stay out of the repository.
FOLDER = user_cache_path("tilewright") / "bench"
