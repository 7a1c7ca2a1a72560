"""Tilewright as a server uses it: any size, a token at a time, a new process, fewer bits and public files.

    serving.py                            measure every row that has no result yet
    serving.py minilm smollm2:16 --again  measure these rows anew
    serving.py distilgpt2:16 --quick      a look of a few seconds at the default schedules; nothing is stored

A name is the start of a row's name. `page.py` then writes the results into docs/performance.md.
"""

import argparse
import sys
import traceback
from dataclasses import asdict
from functools import partial
from pathlib import Path

from suite import (
    FOLDER,
    applications,
    contest,
    decoding,
    figures,
    long_attention,
    narrow,
    narrow_decoding,
    starting,
    streams,
)
from suite.findings import Effort, Finding
from suite.results import Results

ROWS = {
    "minilm:stream": partial(streams.stream, streams.TEXTS),
    **{
        f"minilm:{batch}x{length}": partial(streams.one_size, batch, length)
        for batch, length in ((1, 5), (1, 32), (1, 128), (3, 57), (16, 256))
    },
    "minilm:new-size": streams.new_size,
    "minilm:memory": streams.memory,
    "minilm:start": starting.second_process,
    "resnet50:stream": partial(streams.stream, streams.IMAGES),
    "wav2vec2:stream": partial(streams.stream, streams.SOUND),
    **{
        f"{model}:{length}": partial(decoding.decode, f"{model}-past", length)
        for model in ("distilgpt2", "smollm2")
        for length in (16, 500)
    },
    "attention:4096": partial(long_attention.causal, 4096),
    **{f"int8:{name}": partial(narrow.int8_model, name) for name in ("minilm", "resnet50", "mobilenetv2")},
    **{f"int4:smollm2:{length}": partial(narrow_decoding.decode, "smollm2-past", length) for length in (16, 500)},
    **{f"float16:{name}": partial(narrow.float16_model, name) for name in ("minilm", "resnet50")},
    **{f"bfloat16:{name}": partial(narrow.bfloat16_precision, name) for name in ("minilm", "resnet50")},
    **{f"{dtype}:product": partial(narrow.product, dtype, 512) for dtype in ("int8", "float16", "bfloat16")},
    **{f"file:{name}": partial(applications.application, name) for name in applications.APPLICATIONS},
}


def findings_of(name: str, options: argparse.Namespace) -> list[Finding]:
    records = options.folder / "records" / name.replace(":", "-")
    if options.quick:
        return ROWS[name](Effort(True, 0, records))
    results = Results(options.folder / "results.json")
    findings = results.findings().get(name)
    if options.again or not findings or any(finding.busy for finding in findings):
        findings = ROWS[name](Effort(False, options.seconds, records))
        stored = results.facts.get("serving", {}) | {name: list(map(asdict, findings))}
        results.note(serving={row: stored[row] for row in ROWS if row in stored})
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ROWS), help=f"by default, all of: {' '.join(ROWS)}")
    parser.add_argument("--seconds", type=float, default=60, help="for each row that tunes (%(default)s)")
    parser.add_argument("--again", action="store_true", help="also measure the rows that have a result")
    parser.add_argument("--quick", action="store_true", help="few rounds, no tuning, and nothing stored")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="for results and records (%(default)s)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not any(row.startswith(name) for row in ROWS)]:
        parser.error(f"nothing is called {unknown[0]!r}. The rows are {' '.join(ROWS)}")
    if not options.quick:
        Results(options.folder / "results.json").note(**contest.machine_facts())

    failed = []
    for name in (row for row in ROWS if row.startswith(tuple(options.names))):
        try:
            findings = findings_of(name, options)
        except Exception:  # one bad row must not end the run
            print(f"{name:18}failed\n{traceback.format_exc(limit=-3)}", flush=True)
            failed.append(name)
            continue
        for finding in findings:
            busy = f"  (busy: others used {finding.busy_cores:.1f} cores)" if finding.busy else ""
            for cells in figures.finding_cells(finding):
                print("{:18}{:31}{:16}{:22}{:>9}{:>10}{:>14}".format(name, *cells) + busy, flush=True)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
