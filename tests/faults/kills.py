"""kill -9 at random moments. The seed fixes the plan; where a kill lands also depends on the machine's speed."""

import signal
import time
from collections import Counter
from random import Random

from faults.tuner import Tuner, check_database, check_product, kill, product

import tilewright as tw

TRIALS = 8


def random_plan(seed):
    """Kills in order: the victim, how many of the tuner's lines to wait for first, and then how many seconds."""
    random = Random(seed)
    victims = ["worker"] * random.randint(0, 2) + ["tuner"] * (random.random() < 0.8)
    lines = sorted(random.sample(range(1, TRIALS + 4), len(victims)))
    lines[:1] = [random.choice([1, line, line]) for line in lines[:1]]
    # The first line comes before the workers start and the database is made, which takes longer than a trial.
    return [
        (victim, line, random.uniform(0, 1.5 if line == 1 else 0.15))
        for victim, line in zip(victims, lines, strict=True)
    ]


def run_with_kills(path, plan, seed):
    """Carry out a plan on one tuning run, and check what is left. Returns how many of each victim were hit."""
    hits, seen, last_kill, random = Counter(), 0, 0.0, Random(seed)
    with Tuner(path, TRIALS, seed) as tuner:
        for victim, lines, seconds in plan:
            # A new trial must lie between two workers' deaths: a request that loses two is rightly given up.
            since = last_kill if victim == "worker" else 0.0
            while (seen < lines or max(tuner.committed, default=0.0) < since) and tuner.advance():
                seen += 1
            time.sleep(seconds)
            if victim == "tuner":
                tuner.process.kill()
            elif workers := tuner.workers():
                kill(random.choice(workers))
                hits["worker"], last_kill = hits["worker"] + 1, time.time()
        status = tuner.wait()
    hits["tuner"] = int(status == -signal.SIGKILL)
    assert status in (0, -signal.SIGKILL), f"the run did not survive {plan}:\n{tuner.complaints}"
    statuses = {trial.status for trial in check_database(path, tuner.committed)}
    assert statuses <= {"ok", "illegal"}, f"a candidate was blamed for {plan}: {statuses}"
    check_product(tw.build(product(), db=path, threads=1))
    return hits
