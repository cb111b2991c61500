"""A description as graph nodes, and the structure that the solvers need to know."""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import myokit

from chi_pk.symbolic import expressions
from chi_pk.symbolic.derivatives import JUMPS, jacobian, states_of
from chi_pk.symbolic.description import Description, State
from chi_pk.symbolic.expressions import Expression
from chi_pk.symbolic.graph import (
    CHANGING,
    COVARIATE,
    FIRST_STATE,
    ONE,
    PARAMETER,
    STATE,
    SWITCH,
    TIME,
    ZERO,
    Graph,
    Node,
)

_KINDS = {
    "PrefixMinus": "neg",
    "Plus": "add",
    "Minus": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "Power": "pow",
    "If": "select",
    "And": "mul",
    "Or": "max",
    "LessEqual": "less_equal",
}  # The other operators are their names in lower case.


class Switch(NamedTuple):
    """A comparison or floor of time or states. It is held fixed during a step."""

    value: Node  # what it would be now
    level: Node  # a smooth quantity that passes a threshold when it jumps
    margin: Node  # the distance to that threshold


class System:
    """The equations of a description. Its attributes hold nodes of ``graph``."""

    def __init__(self, description: Description):
        self.description = description
        self.graph = graph = Graph()
        self.n_states = len(description.states)
        self.variables = {
            expressions.TIME: graph.time(),
            **{name: graph.state(i) for i, name in enumerate(description.states)},
            **self._leaves("parameter", tuple(description.parameters), PARAMETER),
            **self._leaves("covariate", description.covariates, COVARIATE),
        }
        self._starts: dict[Node, Node] = {}
        for name in description.start_order:
            if name in description.derived:
                self.variables[name] = self._node(description.derived[name])
            else:
                start = self._node(description.states[name].initial)
                self._starts[self.variables[name]] = graph.substituted([start], self._starts)[0]
        self.initial = [self._starts[graph.state(i)] for i in range(self.n_states)]

        self.modifiers = {
            i: self._modifiers(state)
            for i, state in enumerate(description.states.values())
            if state.modifiers
        }
        self.assignments = [
            [(self.variables[name], self._node(tree)) for name, tree in event.assignments.items()]
            for event in description.events
        ]

        self.switches: list[Switch] = []
        self._switch_leaves: dict[Node, Node] = {}
        trees = [state.derivative for state in description.states.values()]
        trees += [event.trigger for event in description.events]
        frozen = graph.rebuilt(map(self._node, trees), STATE | TIME, self._frozen)
        self.derivatives, self.triggers = frozen[: self.n_states], frozen[self.n_states :]

    @cached_property
    def jacobian(self) -> dict[tuple[int, int], Node]:
        return jacobian(self.graph, self.derivatives, self.n_states)

    @cached_property
    def is_autonomous(self) -> bool:
        return not any(self.graph.depends[node] & TIME for node in self.derivatives)

    @cached_property
    def reads_time(self) -> bool:
        """Whether the time enters the derivatives, or a condition that acts on the states."""
        levels = (switch.level for switch in self.switches)
        return not self.is_autonomous or any(self.graph.depends[node] & TIME for node in levels)

    def care(self, outputs: list[Node]) -> list[int]:
        """How far down each state's small values matter.

        2: it may grow back from next to nothing, since its rate is set by something that changes;
        or an output reads its logarithm.
        1: an output, a condition or a nonlinear term reads it. 0: neither, as for a depot.
        """
        readers = [*outputs, *(switch.level for switch in self.switches)]
        below = self.graph.reachable(outputs, lambda node: self.graph.depends[node] & STATE)
        logs = [node for node in below if self.graph.kinds[node] in ("log", "log10")]
        read, logged = (states_of(self.graph, nodes, self.n_states) for nodes in (readers, logs))
        care = [first + second for first, second in zip(read, logged, strict=True)]
        for (i, j), entry in self.jacobian.items():
            depends = self.graph.depends[entry]
            if depends & CHANGING:
                care[j] = max(care[j], 1)
            others = depends & ~(FIRST_STATE << j) & (-FIRST_STATE | TIME | SWITCH)
            if others:
                care[i] = 2
        return care

    @cached_property
    def is_linear(self) -> bool:
        """Whether dx/dt = A x + b, with A and b constant between records."""
        if self.switches or self.triggers or not self.is_autonomous:
            return False
        return not any(self.graph.depends[entry] & CHANGING for entry in self.jacobian.values())

    def _leaves(self, kind: str, names: tuple[str, ...], depends: int) -> dict[str, Node]:
        return {name: self.graph.leaf(kind, i, depends) for i, name in enumerate(names)}

    def _modifiers(self, state: State) -> list[Node]:
        """The lag, bioavailability, rate and duration of doses into the state."""
        given = {kind: self._node(tree) for kind, tree in state.modifiers.items()}
        absent = self.graph.number(math.nan)
        return [
            given.get("lag", ZERO),
            given.get("bioavailability", ONE),
            given.get("rate", absent),
            given.get("duration", given.get("zero_order", absent)),
        ]

    def _node(self, tree: Expression) -> Node:
        graph, op = self.graph, self.graph.apply
        if isinstance(tree, myokit.Name):
            return self.variables[tree.var()]
        if isinstance(tree, myokit.Number):
            return graph.number(tree.eval())
        name, operands = type(tree).__name__, list(map(self._node, tree))
        match name:
            case "AtStart":
                started = graph.substituted(operands, self._starts)
                return graph.substituted(started, {graph.time(): ZERO})[0]
            case "NetworkOutput":
                index, output = (int(graph.payloads[number]) for number in operands[:2])
                n_outputs = list(self.description.networks.values())[index].sizes[-1]
                weights = graph.leaf("weights", index, PARAMETER)
                graph.n_outputs[weights] = n_outputs
                units = op("network", weights, *operands[2:])
                return op("unit", units, graph.number(output - n_outputs))
            case "Not":
                return op("sub", ONE, *operands)
            case "NotEqual":
                return op("sub", ONE, op("equal", *operands))
            case "More":
                return op("less", *operands[::-1])
            case "MoreEqual":
                return op("less_equal", *operands[::-1])
            case "Ceil":
                return op("sub", ZERO, op("floor", op("neg", *operands)))
        return op(_KINDS.get(name, name.lower()), *operands)

    def _frozen(self, node: Node) -> Node:
        """A jump as a leaf that the solver sets, so that no step straddles one."""
        graph, op = self.graph, self.graph.apply
        kind, operands = graph.kinds[node], graph.operands[node]
        if kind in ("min", "max", "abs") and graph.depends[node] & TIME:
            # A clipped function of time is flat for a while, and would be stepped over.
            a, b = (*operands, op("neg", *operands)) if kind == "abs" else operands
            is_first = op("less_equal", a, b) if kind == "min" else op("less_equal", b, a)
            return op("select", self._frozen(is_first), a, b)
        if kind not in JUMPS or not graph.depends[node] & (STATE | TIME):
            return node
        if kind == "equal":
            sides = (op("less_equal", *operands), op("less_equal", *operands[::-1]))
            return op("mul", *map(self._frozen, sides))
        if node not in self._switch_leaves:
            leaf = self._switch_leaves[node] = graph.leaf("switch", len(self.switches), SWITCH)
            if kind == "floor":
                level, above = operands[0], op("sub", operands[0], leaf)
                margin = op("min", above, op("sub", ONE, above))
            else:
                level = op("sub", *operands)
                margin = op("abs", level)
            self.switches.append(Switch(node, level, margin))
        return self._switch_leaves[node]


@lru_cache(maxsize=256)
def system_of(description: Description) -> System:
    """The system, built once for all models with these equations."""
    return System(description)
