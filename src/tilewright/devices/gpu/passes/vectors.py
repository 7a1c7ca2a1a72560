"""Turns each vector loop into one store of all its lanes.

A GPU thread computes with scalars, but moves up to 16 bytes at once. The printer finds the neighbouring reads and
writes of a store, and makes them one access.
"""

from dataclasses import replace

from tilewright.ir import TRUE, Expr, Substitution, all_of, conjuncts, const, rewriting_reads
from tilewright.lower.loops import Block, Buffer, For, If, Store, Write, guarded, replace_each


def merge_lanes(block: Block) -> Block:
    return replace_each(block, For, lambda loop: _merge(loop) if loop.kind == "vectorize" else (loop,))


def _merge(loop: For) -> Block:
    one_by_one: Block = (replace(loop, kind="unroll"),)
    conditions, body = [], loop.body
    while len(body) == 1 and isinstance(test := body[0], If) and not test.otherwise and not test.condition.reads_data:
        conditions.append(test.condition)
        body = test.body
    if len(body) != 1 or not isinstance(store := body[0], Store):
        return one_by_one
    every_lane = [Substitution({loop.var: const(lane)}) for lane in range(loop.extent.value)]
    lanes = [bind for bind in every_lane if all_of(map(bind, conditions)).hi]
    tests = [all_of(map(bind, conditions)) for bind in lanes]
    known = list(conjuncts(*tests))
    results: dict[tuple[Buffer, Expr], Expr] = {}

    def simplify(node: Expr) -> Expr:
        offset, predicate = node.args[0], all_of(part for part in conjuncts(node.args[1]) if part not in set(known))
        earlier = results.get((node.value, offset)) if predicate is TRUE else None  # A reduction's lanes form a chain.
        return node.value.read(offset, predicate) if earlier is None else earlier

    for bind in lanes:
        rewrite = rewriting_reads(simplify)
        results.update({(write.buffer, bind(write.offset)): rewrite(bind(write.value)) for write in store.writes})
    together = Store(tuple(Write(buffer, offset, value) for (buffer, offset), value in results.items()))
    return guarded(all_of(known), (together,), one_by_one if len(set(tests)) > 1 else ()) if lanes else ()
