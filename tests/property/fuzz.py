"""Random definitions under random schedules, compared with the reference: `make fuzz`.

    PYTHONPATH=tests python -m property.fuzz [--first SEED] [--cases N] [--kinds KIND ...]

A failure is printed as a script. After a crash, the last seed on the progress line is the cause.
"""

import argparse
import faulthandler
import gc
import os
import sys
import time
import traceback
from contextlib import nullcontext

from property.accuracy import check_long_sum, check_wild_convolution
from property.cases import FixedCase, FixedChainCase, NetworkCase, OpenCase, OpenChainCase
from property.checking import short_blocks
from property.gradients import check_gradient
from property.products import check_product

CASES = {
    "fixed": FixedCase,
    "open": OpenCase,
    "network": NetworkCase,
    "chain": FixedChainCase,
    "open-chain": OpenChainCase,
}
CHECKS = {
    "sum": check_long_sum,
    "winograd": check_wild_convolution,
    "product": check_product,
    "gradient": check_gradient,
}
SHARES = {
    "fixed": 18,
    "open": 19,
    "network": 1,
    "sum": 1,
    "winograd": 1,
    "product": 8,
    "chain": 2,
    "open-chain": 1,
    "gradient": 4,
}


def run_case(seed, kinds=tuple(SHARES)):
    """Returns how many calls with open sizes it compared. A third of the cases fold even short sums in blocks."""
    cycle = [kind for turn in range(max(SHARES.values())) for kind in kinds if turn < SHARES[kind]]
    if (kind := cycle[seed % len(cycle)]) in CHECKS:
        CHECKS[kind](seed)
        return 0
    with short_blocks() if seed % 3 == 0 else nullcontext():
        case = CASES[kind](seed)
        try:
            return case.run() or 0
        except Exception as error:
            case.shrink(error)
            error.add_note(f"Seed {seed} of the kind {kind!r}, as a script:\n\n{case.script()}")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--kinds", nargs="+", choices=SHARES, default=list(SHARES), help="by default, all")
    parser.add_argument("--failures", type=int, default=5, help="stop after this many")
    options = parser.parse_args()
    os.environ["TILEWRIGHT_CACHE"] = "off"
    faulthandler.enable()
    gc.freeze()
    gc.set_threshold(50_000)
    failed, calls, started = [], 0, time.monotonic()
    for seed in range(options.first, options.first + options.cases):
        print(f"\rseed {seed}", end="", file=sys.stderr, flush=True)
        try:
            calls += run_case(seed, options.kinds)
        except Exception:
            print(f"\n{traceback.format_exc(limit=-4)}", flush=True)
            failed.append(seed)
            if len(failed) >= options.failures:
                break
    seconds = f"{time.monotonic() - started:.0f} s ({time.process_time():.0f} s of CPU time)"
    print(
        f"\nSeeds {options.first} to {seed} in {seconds}, with {calls} calls at open sizes. Failed: {failed or 'none'}"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
