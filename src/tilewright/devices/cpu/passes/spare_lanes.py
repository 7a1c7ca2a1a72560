"""Has a temporary's last vector stored whole, with zeros in the lanes past the tensor's end.

Its readers compute on whole vectors. What was in memory before is often a denormal number when it is read as a float,
and many cores then take a hundred times as long over each instruction.
"""

from tilewright.ir import TRUE, Expr, Substitution, all_of, conjuncts, const, index
from tilewright.lower.nests import Nest
from tilewright.lower.storage import Storage

_WINDOW_REACH = 2  # Vectors, which is enough for a stride of two.


def whole_vectors(nest: Nest, storage: Storage) -> tuple[tuple[Expr, ...], Expr]:
    """Guards that let the spare lanes through, as far as `storage` has room, and the test for a lane in use."""
    lane = nest.loops[-1] if nest.loops else None
    if lane is None or lane.kind != "vectorize" or lane.reduces or nest.prologue:
        return nest.guards, TRUE
    ends: list[Expr] = []
    room: list[Expr] = []
    for dimension, (subscript, span) in enumerate(zip(nest.subscripts, storage.region, strict=True)):
        if index.stride_along(subscript, lane.var) != 1 or (storage.window and storage.window.dimension == dimension):
            continue
        place = index.sub(subscript, span.start)
        past = [index.less(place, span.size), index.less(subscript, nest.tensors[0].shape[dimension])]
        fits = index.multiplied_out(index.less(place, storage.capacities[dimension]))
        if found := [test for test in map(index.multiplied_out, past) if test in set(nest.guards) and test is not fits]:
            ends += found
            room.append(fits)
    # A window reads a copy from any place, so its spare lanes reach past the vector in which the tensor ends.
    further = 0 if nest.reducer or nest.stage.layout else _WINDOW_REACH * int(lane.extent)
    back = Substitution({lane.var: const(-further)})
    guards = [back(guard) if guard in set(ends) else guard for guard in nest.guards]
    return tuple(conjuncts(*guards, *room)), all_of(ends)
