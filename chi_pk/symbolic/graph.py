"""Expressions as a graph in which equal subexpressions are one node.

Myokit's trees repeat what they share and are walked by recursion. Derivatives, hoisting and the
C writer work on this graph instead, in time proportional to the model.
"""

import math
import operator
import threading
from collections.abc import Callable, Iterable
from typing import TypeAlias

Node: TypeAlias = int  # An operand's number is always below that of its users.

# What a node depends on, as bits. State i also has the bit `FIRST_STATE << i`. SINGULAR marks a
# changing node whose value or slope may be infinite in a sound model, as at a concentration of 0.
PARAMETER, COVARIATE, TIME, STATE, SWITCH, INPUT, DIRECTION, SINGULAR, FIRST_STATE = (
    1 << bit for bit in range(9)
)
CHANGING = TIME | STATE | SWITCH | INPUT | DIRECTION  # the rest holds still between records

ZERO, ONE = 0, 1
# Nodes that hold a value for each unit of a network, of which "unit" picks one:
# "network" (weights, *inputs) holds the units' values, and "pull" (network, *seeds) the slopes of
# the outputs' weighted sum. "learn" is a "pull" that also adds to the weights' gradient.
# Counted from the end, the last units are the outputs.
ARRAYS = ("network", "pull", "learn")
_STEEP = ("pow", "sqrt", "exp", "log", "log10", "tan", "asin", "acos", "lgamma")
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_LARGEST_EXPANDED_POWER = 16
_adding = threading.Lock()


class Graph:
    """A growing set of nodes, which threads may share. Conditions are numbers, 0 or 1."""

    def __init__(self) -> None:
        self.kinds: list[str] = []
        self.operands: list[tuple[Node, ...]] = []
        self.payloads: list[float] = []  # a number's value, or a leaf's index
        self.depends: list[int] = []
        self.n_outputs: dict[Node, int] = {}  # of each network, by its "weights" leaf
        self._known: dict[tuple, Node] = {}
        self.number(0.0)
        self.number(1.0)

    def number(self, value: float) -> Node:
        return self._node("number", (), float(value), 0)

    def leaf(self, kind: str, index: int, depends: int) -> Node:
        return self._node(kind, (), index, depends)

    def state(self, index: int) -> Node:
        return self.leaf("state", index, STATE | FIRST_STATE << index)

    def time(self) -> Node:
        return self.leaf("time", 0, TIME)

    def apply(self, kind: str, *operands: Node) -> Node:
        """The node for an operation, simplified where that is plain."""
        simple = None if kind in ARRAYS else self._simplified(kind, *operands)
        if simple is not None:
            return simple
        depends = 0
        for operand in operands:
            depends |= self.depends[operand]
        is_pole = kind == "div" and self.kinds[operands[1]] != "add"
        if depends & CHANGING and (is_pole or kind in _STEEP):
            depends |= SINGULAR
        return self._node(kind, operands, 0, depends)

    def total(self, terms: Iterable[Node]) -> Node:
        result = ZERO
        for term in terms:
            result = self.apply("add", result, term)
        return result

    def reachable(self, roots: Iterable[Node], enter: Callable[[Node], object]) -> list[Node]:
        """The roots and all below them, operands first, keeping to the nodes that pass a test."""
        found: set[Node] = set()
        waiting = list(roots)
        while waiting:
            node = waiting.pop()
            if node not in found and enter(node):
                found.add(node)
                waiting += self.operands[node]
        return sorted(found)

    def substituted(
        self, roots: Iterable[Node], values: dict[Node, Node], varying: int = STATE | TIME
    ) -> list[Node]:
        """The roots, with some nodes that depend on ``varying`` replaced, all at once."""
        roots = list(roots)
        new = dict(values)
        for node in self.reachable(roots, lambda node: self.depends[node] & varying):
            if self.operands[node] and node not in values:
                operands = (new.get(operand, operand) for operand in self.operands[node])
                new[node] = self.apply(self.kinds[node], *operands)
        return [new.get(root, root) for root in roots]

    def _node(self, kind: str, operands: tuple[Node, ...], payload: float, depends: int) -> Node:
        with _adding:
            node = self._known.setdefault((kind, operands, payload), len(self.kinds))
            if node == len(self.kinds):
                self.kinds.append(kind)
                self.operands.append(operands)
                self.payloads.append(payload)
                self.depends.append(depends)
        return node

    def _simplified(self, kind: str, a: Node, b: Node = ONE, c: Node = ONE) -> Node | None:
        if self.kinds[a] == self.kinds[b] == "number":
            x, y = self.payloads[a], self.payloads[b]
            if kind in _FOLDS:
                return self.number(_FOLDS[kind](x, y))
            if kind == "neg":
                return self.number(-x)
            if kind == "div" and y:
                return self.number(x / y)
        match kind:
            case "add" if ZERO in (a, b):
                return b if a == ZERO else a
            case "sub" if ZERO in (a, b):
                return a if b == ZERO else self.apply("neg", b)
            case "mul" | "guarded_mul" if ZERO in (a, b):
                return ZERO
            case "mul" | "guarded_mul" if ONE in (a, b):
                return b if a == ONE else a
            case "mul" if self.kinds[b] == "number" and self.payloads[b] == -1:
                return self.apply("neg", a)
            case "div" if b == ONE:
                return a
            case "div" if self.depends[a] & STATE and not self.depends[b] & CHANGING:
                return self.apply("mul", a, self.apply("div", ONE, b))  # which is then hoisted
            case "select" if b == c or a in (ZERO, ONE):
                return c if a == ZERO else b
            case "pow" if self.kinds[b] == "number":
                return self._fixed_power(a, self.payloads[b])
        return None

    def _fixed_power(self, base: Node, power: float) -> Node | None:
        if power == 0.5:
            return self.apply("sqrt", base)
        if not (abs(power) <= _LARGEST_EXPANDED_POWER and power == math.floor(power)):
            return None
        result = ONE
        for bit in f"{abs(int(power)):b}":
            result = self.apply("mul", result, result)
            if bit == "1":
                result = self.apply("mul", result, base)
        return result if power >= 0 else self.apply("div", ONE, result)
