"""Random CPU schedules: the tilings that a tuner makes, and any steps in any order."""

from contextlib import suppress
from dataclasses import replace

from tilewright import te
from tilewright.errors import ScheduleError

FACTORS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 10, 16, 32)


def random_schedule(rng, tensors, accepts, first_steps=()):
    """A schedule that `accepts` passes: it raises ScheduleError for one that cannot be lowered."""
    scheduler = Scheduler(rng, tensors, accepts)
    for step in first_steps:
        scheduler.schedule.apply(step)
    if rng.random() < 0.6:
        for stage in reversed(scheduler.computed()):
            scheduler.attempt(scheduler.arrange, stage.number)
        count = rng.choice((0, 0, 1, 3))
    else:
        count = rng.choice((0, 2, 4, 6, 9, 14))
    for _ in range(count):
        scheduler.attempt(rng.choice(scheduler.moves), rng.choice(scheduler.computed()).number)
    return scheduler.schedule


class Scheduler:
    def __init__(self, rng, tensors, accepts):
        self.rng, self.accepts = rng, accepts
        self.schedule = te.create_schedule(tensors)
        self.moves = [self.split] * 5 + [self.reorder, self.attach, self.vectorize] * 3 + [self.fuse, self.unroll] * 2
        self.moves += [self.parallel, self.inline, self.cache_read, self.cache_write, self.rfactor] * 2
        self.moves += [self.root, self.pack, self.align, self.prefetch, self.auto_unroll, self.tile, self.damaged]
        self.moves += [self.skip_zeros, self.interleave, self.separate]

    def computed(self):
        return [stage for stage in self.schedule.stages if not isinstance(stage.op, te.PlaceholderOp)]

    def attempt(self, move, number):
        """Make a move on a stage, and take it back if the result cannot be lowered."""
        before, stage = self.schedule.steps, self.schedule.numbered(number)
        with suppress(ScheduleError):
            move(stage)
        if self.schedule.steps != before and any(
            other.attachment or other.layout or other.inlined for other in self.schedule.stages
        ):
            try:
                self.accepts(self.schedule)
            except ScheduleError:
                self.schedule = te.Schedule.replay(self.schedule.outputs, before)

    def chance(self, probability):
        return self.rng.random() < probability

    def maybe(self, probability, move, *args):
        if self.chance(probability):
            with suppress(ScheduleError):
                move(*args)

    def pick(self, options):
        if not options:
            raise ScheduleError("there is nothing to choose from")
        return self.rng.choice(options)

    def loop(self, stage):
        return self.pick(stage.leaf_iter_vars)

    def readers(self, stage):
        """The stages that read this one, looking through inlined stages."""
        found = [stage]
        for other in self.schedule.stages:
            sources = [self.schedule[tensor] for tensor in other.inputs]
            if any(source is stage or (source.inlined and source in found) for source in sources):
                found.append(other)
        return [other for other in found[1:] if not other.inlined]

    def split(self, stage, loop=None):
        loop, length = self.loop(stage) if loop is None else loop, self.rng.choice(FACTORS)
        return stage.split(loop, nparts=length) if self.chance(0.15) else stage.split(loop, length)

    def tile(self, stage):
        stage.tile(self.loop(stage), self.loop(stage), self.rng.choice(FACTORS), self.rng.choice(FACTORS))

    def fuse(self, stage):
        first = self.rng.randrange(max(len(stage.leaf_iter_vars) - 1, 1))
        stage.fuse(*stage.leaf_iter_vars[first : first + self.rng.choice((0, 2, 2, 2, 2, 2, 3))])

    def reorder(self, stage):
        loops = stage.leaf_iter_vars
        stage.reorder(*self.rng.sample(loops, len(loops) if self.chance(0.5) else min(2, len(loops))))

    def vectorize(self, stage):
        stage.vectorize(self.pick(stage.leaf_iter_vars[-1:]) if self.chance(0.7) else self.loop(stage))

    def interleave(self, stage):
        stage.interleave(self.rng.choice((2, 4)))

    def unroll(self, stage):
        stage.unroll(self.pick([loop for loop in stage.leaf_iter_vars if loop.extent.hi <= 8]))

    def auto_unroll(self, stage):
        stage.pragma(self.loop(stage), "auto_unroll_max_step", self.rng.choice((0, 4, 16)))

    def parallel(self, stage):
        stage.parallel(self.pick(stage.leaf_iter_vars[:1]) if self.chance(0.6) else self.loop(stage))

    def attach(self, stage):
        host = self.pick(self.readers(stage))
        while host.attachment and self.chance(0.4):
            host = host.attachment[0]
        stage.compute_at(host, self.loop(host))
        self.maybe(0.4, self.slide, stage)

    def slide(self, stage):
        stage.slide()

    def inline(self, stage):
        stage.compute_inline()

    def root(self, stage):
        stage.compute_root()

    def cache_read(self, stage):
        tensor = self.pick(stage.inputs)
        readers = [other for other in self.schedule.stages if tensor in other.inputs]
        scope = self.rng.choice(("global", "local", "shared"))
        copy = self.schedule[self.schedule.cache_read(tensor, scope, readers if self.chance(0.3) else [stage])]
        if self.chance(0.5):
            self.split(copy)
            self.maybe(0.8, self.reorder, copy)
            copy.pack()
        self.maybe(0.5, self.vectorize, copy)
        self.maybe(0.6, self.attach, copy)

    def cache_write(self, stage):
        cache = self.schedule[self.schedule.cache_write(stage.tensor, "local")]
        self.maybe(0.6, self.attach, cache)

    def rfactor(self, stage):
        loop = self.pick([loop for loop in stage.leaf_iter_vars if loop.reduces])
        if self.chance(0.7):
            loop = self.rng.choice(self.split(stage, loop))
        partial = self.schedule.rfactor(stage.tensor, loop, self.rng.randint(-1, stage.tensor.ndim))
        partial = self.schedule[partial[0] if isinstance(partial, tuple) else partial]
        self.maybe(0.3, self.parallel, partial)
        self.maybe(0.4, self.attach, partial)

    def separate(self, stage):
        self.schedule.separate(stage.tensor, self.pick([loop for loop in stage.leaf_iter_vars if loop.reduces]))

    def pack(self, stage):
        stage.pack()

    def skip_zeros(self, stage):
        if not stage.tensor.dtype.is_float:  # It would drop the NaN of zero times infinity.
            stage.skip_zeros()

    def align(self, stage):
        factor = self.rng.choice((2, 4, 7, 16))
        stage.storage_align(self.pick(getattr(stage.op, "axis", ())), factor, self.rng.randrange(factor))

    def prefetch(self, stage):
        inputs = [tensor for each in (stage, *stage.attached) for tensor in each.inputs]
        stage.prefetch(self.pick(inputs), self.loop(stage), self.rng.randint(0, 4))

    def damaged(self, stage):
        """An earlier step with one number changed, as a damaged or foreign record would hold it."""
        step = self.pick(self.schedule.steps)
        numbers = [name for name, value in vars(step).items() if type(value) is int]
        self.schedule.apply(replace(step, **{self.pick(numbers): self.rng.choice((*range(-1, 8), 2**40))}))

    def arrange(self, stage):
        """Place a stage as a tuner might, once its readers have their loops."""
        if not isinstance(stage.op, te.ComputeOp):
            return
        self.maybe(0.7, self.skip_zeros, stage)
        self.maybe(0.4, self.separate, stage)
        movable = stage.origin_op not in self.schedule.outputs
        if movable and not stage.op.reducer and self.chance(0.3):
            stage.compute_inline()
            return
        self.maybe(0.55 * movable, self.attach, stage)
        self.maybe(0.1 * bool(stage.op.reducer), self.rfactor, stage)
        if stage.op.reducer and self.chance(0.35):
            cache = self.schedule[self.schedule.cache_write(stage.tensor, "local")]
            outer = self.levels(stage, "SS")
            self.maybe(0.9, lambda: cache.compute_at(stage, self.pick(outer[-1:])))
            stage = cache
        self.levels(stage, self.rng.choice(("SR", "RS", "SRS", "SRS", "SRRS", "SRSRS", "SSRS", "SRSR")))
        self.maybe(0.25, self.cache_read, stage)
        self.maybe(0.1, self.prefetch, stage)

    def levels(self, stage, pattern):
        """Tile into levels of spatial (S) and reduction (R) loops, and return the outermost level."""
        levels = [[] for _ in pattern]
        for loop in list(stage.leaf_iter_vars):
            places = [n for n, letter in enumerate(pattern) if letter == "SR"[loop.reduces]] or [len(pattern) - 1]
            places = [n for n in places if self.chance(0.8)] or places[:1]
            for place in reversed(places[1:]):
                loop, inner = stage.split(loop, self.rng.choice(FACTORS))
                levels[place].append(inner)
            levels[places[0]].append(loop)
        self.maybe(1, stage.reorder, *(loop for level in levels for loop in level))
        if len(levels[0]) > 1 and self.chance(0.5):
            with suppress(ScheduleError):
                levels[0] = [stage.fuse(*levels[0])]
        self.maybe(0.5, lambda: stage.parallel(self.pick(levels[0][:1])))
        if len(levels[-1]) > 1 and self.chance(0.15):
            self.maybe(1, stage.fuse, *levels[-1][-2:])
        copies = 1
        for loop in reversed(stage.leaf_iter_vars[-4:-1]):
            copies *= max(loop.extent.hi, 1)
            self.maybe(0.7 * (copies <= 8), stage.unroll, loop)
        self.maybe(0.8, lambda: stage.vectorize(self.pick(stage.leaf_iter_vars[-1:])))
        self.maybe(0.1, self.auto_unroll, stage)
        self.maybe(0.1, self.interleave, stage)
        return levels[0]
