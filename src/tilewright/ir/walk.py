"""Walks over expressions. None recurses, and each visits a shared node once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from tilewright.ir.arith import rebuild
from tilewright.ir.expr import Expr, Op

Node = TypeVar("Node")


def postorder(
    roots: Iterable[Node],
    enter: Callable[[Node], bool] | None = None,
    operands: Callable[[Node], Iterable[Node]] = attrgetter("args"),
) -> Iterator[Node]:
    """Distinct nodes from left to right, operands first. Nodes that `enter` refuses are skipped whole.

    Given `operands`, it walks any graph. It asks for a node's next operand only once the one before is done.
    """
    seen: set[Node] = set()
    path: list[tuple[Any, Iterator[Node]]] = [(None, iter(roots))]
    while path:
        parent, remaining = path[-1]
        for node in remaining:
            if node not in seen and (enter is None or enter(node)):
                seen.add(node)
                path.append((node, iter(operands(node))))
                break
        else:
            path.pop()
            if path:
                yield parent


def reads(roots: Iterable[Expr]) -> list[Expr]:
    """The distinct tensor or buffer reads, in order of evaluation."""
    return [node for node in postorder(roots, lambda node: node.reads_data) if node.op in (Op.LOAD, Op.READ)]


class Rewriter:
    """Rewrites expressions from the leaves up, sharing its work among all that it is given.

    `rule` sees each node after its operands were rewritten, and returns its replacement or None.
    """

    def __init__(self, rule: Callable[[Expr], Expr | None], enter: Callable[[Expr], bool] | None = None) -> None:
        self._rule = rule
        self._enter = enter
        self._done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        done, enter = self._done, self._enter
        for node in postorder([root], lambda node: node not in done and (enter is None or enter(node))):
            args = tuple([done.get(arg, arg) for arg in node.args])
            changed = any(new is not old for new, old in zip(args, node.args, strict=True))
            current = rebuild(node, args) if changed else node
            # A node that simplified to one of its operands has been through the rule already.
            replacement = None if any(current is arg for arg in args) else self._rule(current)
            done[node] = current if replacement is None else replacement
        return done.get(root, root)


def rewriting_reads(rule: Callable[[Expr], Expr | None]) -> Rewriter:
    """A rewriter whose rule sees only the reads of tensors or buffers."""
    return Rewriter(lambda node: rule(node) if node.op in (Op.LOAD, Op.READ) else None, lambda node: node.reads_data)


def redirecting(copies: Mapping[Any, Any]) -> Rewriter:
    """Makes expressions read `copies[tensor]` in place of each `tensor`."""
    return rewriting_reads(lambda load: copies[load.value].load(load.args) if load.value in copies else None)


class Substitution:
    """Replaces nodes, usually variables, all at once."""

    def __init__(self, values: Mapping[Expr, Expr]) -> None:
        self._variables = frozenset().union(*(node.vars for node in values))
        self._done = dict(values)

    def __call__(self, root: Expr) -> Expr:
        done, variables = self._done, self._variables
        stack = [] if root in done or variables.isdisjoint(root.vars) else [root]
        while stack:
            node = stack[-1]
            needed = node.args
            if node.op is Op.SELECT:  # The condition goes first, as it may rule a branch out.
                test = done.get(needed[0], needed[0])
                settled = needed[0] in done or variables.isdisjoint(test.vars)
                needed = (needed[1 if test.value else 2],) if test.is_const else needed if settled else needed[:1]
            if waiting := [arg for arg in needed if arg not in done and not variables.isdisjoint(arg.vars)]:
                stack += waiting
            elif stack.pop() not in done:
                args = tuple([done.get(arg, arg) for arg in needed])
                done[node] = args[0] if len(args) < len(node.args) else rebuild(node, args) if args else node
        return done.get(root, root)


def substitute(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return Substitution(values)(root)
