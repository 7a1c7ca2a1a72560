"""How near 32 trials come to the best schedule known, for four ways of choosing them.

The tasks are of families that the standard corpus lacks, so the shipped ranker has seen none of them, and their
defaults leave room. Every search starts from an empty database. At the end, each task's winners are timed again in
turns. A search's figure is the best time of all, a 512-trial search's included, over its own winner's.
It needs an idle machine, and it resumes.
"""

import argparse
import json
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path
from random import Random

from tilewright import ops, te
from tilewright.cost.learned import SHIPPED, LearnedRanker
from tilewright.cost.ranker import Ranker
from tilewright.ir import Dag
from tilewright.measure import Measurer
from tilewright.program.scheduler import ROUND_TRIALS
from tilewright.records import Candidate, Database
from tilewright.schedule import steps_from_json, steps_to_json
from tilewright.search import TaskTuner, automatic_space, default_schedule
from tilewright.search.points import Explorer
from tilewright.task import Task

METHODS = ("random", "formula", "online", "pretrained")
FINAL_SECONDS = 0.16  # for the one round that names a search's winner, proven or not
RETIMINGS, RETIMING_SECONDS = 3, 0.8


def placeholders(*shapes):
    return [te.placeholder(shape, name=f"x{n}") for n, shape in enumerate(shapes)]


def axes(*extents):
    return [te.reduce_axis((0, extent), f"r{n}") for n, extent in enumerate(extents)]


def capsule(size=9, channels=16):
    """A convolution whose elements are 4 by 4 matrices."""
    x, w = placeholders((size + 2, size + 2, 4, 4, channels), (3, 3, 4, 4, channels, channels))
    ry, rx, m, c = summed = axes(3, 3, 4, channels)

    def pose(y, z, i, j, f):
        return te.sum(x[y + ry, z + rx, i, m, c] * w[ry, rx, m, j, c, f], axis=summed)

    return [x, w, te.compute((size, size, 4, 4, channels), pose, name="capsule")]


def cost_volume(height=40, width=72, channels=48, reach=9):
    """The correlation of two feature maps at each displacement, as in optical flow."""
    a, b = placeholders((channels, height, width), (channels, height + reach - 1, width + reach - 1))
    (c,) = axes(channels)
    shape = (reach, reach, height, width)
    return [a, b, te.compute(shape, lambda u, v, y, x: te.sum(a[c, y, x] * b[c, y + u, x + v], axis=c), name="volume")]


def bilinear(batch=44, outputs=24, width=96):
    """A bilinear layer, as one sum of products of three."""
    x, w, y = placeholders((batch, width), (outputs, width, width), (batch, width))
    i, j = axes(width, width)
    return [x, w, y, te.compute((batch, outputs), lambda b, o: te.sum(x[b, i] * w[o, i, j] * y[b, j], axis=[i, j]))]


def covariance(samples=1024, variables=100):
    (x,) = placeholders((samples, variables))
    centred = x - ops.mean(x, (0,))
    return [x, ops.matmul(centred, centred, True, False) * (1 / samples)]


def polyphase(signals=24, length=2000, taps=48, factor=3):
    """A long filter that keeps every third sample."""
    x, w = placeholders((signals, length * factor + taps), (taps,))
    (k,) = axes(taps)
    return [x, w, te.compute((signals, length), lambda s, t: te.sum(x[s, t * factor + k] * w[k], axis=k))]


def triangle(size=56, channels=32):
    """Products along the edges of triangles, for each channel, as in models of protein structure."""
    a, b = placeholders(*[(size, size, channels)] * 2)
    (k,) = axes(size)
    return [a, b, te.compute(a.shape, lambda i, j, c: te.sum(a[i, k, c] * b[j, k, c], axis=k))]


TASKS = {each.__name__: each for each in (polyphase, triangle, cost_volume, bilinear, covariance, capsule)}


class Formula:
    def fit(self, points, relative_times):
        pass

    def predict(self, points):
        return [point.estimate.seconds for point in points]


def random_search(task, bench, trials, seed):
    points = filter(None, islice(Explorer(task, [automatic_space(task)], Random(seed)).at_random(), 4 * trials))
    distinct = {}
    while len(distinct) < trials and (point := next(points, None)):
        distinct[point.candidate.digest] = point.candidate
    verified = sorted((x for x in bench.measure(distinct.values()) if x.verified), key=lambda trial: trial.relative)
    return bench.compare(verified[:5], FINAL_SECONDS)[0]


def guided_search(task, bench, trials, seed, model):
    """The rounds that `tw.tune(trials=...)` runs for a single task."""
    with tempfile.TemporaryDirectory() as folder, Database(Path(folder, "records.db")) as db:
        tuner = TaskTuner(task, bench, db, model=model, seed=seed)
        while tuner.trials < trials and not tuner.exhausted:
            tuner.progress = tuner.trials / trials if tuner.trials >= 2 * ROUND_TRIALS else 0.0
            list(tuner.round(min(ROUND_TRIALS, trials - tuner.trials)))
        return tuner.final_round(tuner.finalists(), min(FINAL_SECONDS * trials / 32, 1.5))[0]


def search(task, measurer, method, trials, seed, ranker):
    bench, start = measurer.open(task, default_schedule(task).steps), time.monotonic()
    if method == "random":
        winner = random_search(task, bench, trials, seed)
    else:
        model = {"formula": Formula(), "online": Ranker(seed)}.get(method, ranker)
        winner = guided_search(task, bench, trials, seed, model)
    return {"steps": steps_to_json(winner.steps), "choices": winner.choices, "seconds": time.monotonic() - start}


def retimed(task, measurer, searches):
    """Each winner's time over the default's: the median of a few final rounds, each on arrays of its own."""
    winners = {name: Candidate(steps_from_json(found["steps"])) for name, found in searches.items()}
    rounds = []
    for _ in range(RETIMINGS):
        bench = measurer.open(task, default_schedule(task).steps)
        rounds.append({x.identity: x.relative for x in bench.compare(winners.values(), RETIMING_SECONDS)})
    return {name: statistics.median(each[x.identity] for each in rounds) for name, x in winners.items()}


def print_table(results, seeds):
    print("| Task | Default | Random | Formula | Online | Pretrained | Long search |\n|---|" + "--:|" * 6)
    columns = [["default"], *([f"{method} {seed}" for seed in range(seeds)] for method in METHODS), ["reference"]]
    table = []
    for name, result in results.items():
        times = result["relative"] | {"default": 1.0}
        table.append([[min(times.values()) / times[each] for each in column] for column in columns])
        cells = (
            f"{statistics.mean(x):.2f}" + (f" ({min(x):.2f}-{max(x):.2f})" if len(x) > 1 else "") for x in table[-1]
        )
        print(f"| {name} | {' | '.join(cells)} |")
    means = (statistics.geometric_mean(x for row in table for x in row[n]) for n in range(len(columns)))
    print(f"| Geometric mean | {' | '.join(f'{mean:.3f}' for mean in means)} |")
    seconds = (
        statistics.mean(result["searches"][each]["seconds"] for result in results.values() for each in column)
        for column in columns[1:]
    )
    print(f"| Seconds for a search | | {' | '.join(f'{each:.1f}' for each in seconds)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=f"of {', '.join(TASKS)}")
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--reference", type=int, default=512, help="the trials of the long search")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ranker", type=Path, default=SHIPPED)
    parser.add_argument("--results", type=Path, default=Path("build/search_quality.json"), help="delete to start anew")
    options = parser.parse_args()
    ranker = LearnedRanker.load(options.ranker)
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    options.results.parent.mkdir(parents=True, exist_ok=True)
    wanted = {f"{method} {n}": (method, options.trials, n) for n in range(options.seeds) for method in METHODS}
    wanted["reference"] = "pretrained", options.reference, 1000

    def save():
        options.results.with_suffix(".new").write_text(json.dumps(results))
        options.results.with_suffix(".new").replace(options.results)

    with Measurer.start() as measurer:
        for name in options.tasks:
            task = Task(Dag(TASKS[name]()), measurer.target)
            result = results.setdefault(name, {"searches": {}, "relative": {}})
            for label in [label for label in wanted if label not in result["searches"]]:
                result["searches"][label], result["relative"] = search(task, measurer, *wanted[label], ranker), {}
                save()
            if not result["relative"]:
                result["relative"] = retimed(task, measurer, result["searches"])
                save()
    print_table({name: results[name] for name in options.tasks}, options.seeds)


if __name__ == "__main__":
    main()
