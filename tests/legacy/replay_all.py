"""Replay every reference record for the CPU, of which the test suite takes a sample.

PYTHONPATH=tests python -m legacy.replay_all
"""

import sys
import traceback

from legacy.legacy_helpers import REPLAYS, check_record

from tilewright.legacy import auto_scheduler

if __name__ == "__main__":
    failures = 0
    for log in [REPLAYS / "sampled-cpu.json", *sorted((REPLAYS / "tuned").glob("*.json"))]:
        for number, (inp, _) in enumerate(auto_scheduler.load_records(log), 1):
            try:
                check_record(inp)
            except Exception:
                failures += 1
                print(f"{log.name}, record {number}: {traceback.format_exc()}", flush=True)
        print(f"{log.name}: {number} records, {failures} failures so far", flush=True)
    sys.exit(failures > 0)
