"""Graph nodes as C functions. Only indices reach the source, never a user's names."""

import math
from collections.abc import Callable

from chi_pk.symbolic.derivatives import JUMPS, differentiated
from chi_pk.symbolic.graph import (
    CHANGING,
    DIRECTION,
    INPUT,
    PARAMETER,
    STATE,
    TIME,
    Graph,
    Node,
)

# `d` counts directions from 1. An array holds its values, then their derivatives along each.
_LEAVES = {
    "time": "t",
    "state": "x[{}]",
    "input": "m->inputs[{}]",
    "switch": "m->switches[{}]",
    "parameter": "m->parameters[{}]",
    "covariate": "m->covariates[{}]",
    "d_time": "m->delay[d]",
    "d_state": "x[d * N + {}]",
    "d_input": "m->inputs[d * N + {}]",
    "d_parameter": "splat((double)(m->wrt[d - 1] == {}))",
}
_OPERATIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "less": "truth({} < {})",
    "less_equal": "truth({} <= {})",
    "equal": "truth({} == {})",
    "select": "choose({} != 0, {}, {})",
    "guarded_mul": "guarded_mul({}, {})",
    "min": "strict_min({}, {})",
    "max": "strict_max({}, {})",
    "abs": "magnitude({})",
}  # Any other is `exact_<kind>`, from the C library.
_VECTOR_FORMS = ("exp", "log", "pow", "tanh", "expit")  # `fast_<kind>`, right to a few ulps


class FunctionWriter:
    """Writes functions of time and states, then one that computes the constants they share."""

    def __init__(self, graph: Graph, with_sensitivities: bool):
        self._graph = graph
        self._with_sensitivities = with_sensitivities
        self._slots: dict[Node, int] = {}  # hoisted nodes
        self._sloped: set[Node] = set()  # those of them whose derivatives are needed

    @property
    def n_constants(self) -> int:
        return len(self._slots)

    def function(
        self, name: str, results: list[Node], slopes: bool = True, moving_time: bool = False
    ) -> str:
        """``name(m, t, x, out)``. With ``moving_time``, t has the derivatives ``m->delay``."""
        graph = self._graph

        def seed(node: Node) -> Node | None:
            if not graph.depends[node] & CHANGING:
                self._sloped.add(node)
                return graph.leaf("d_constant", node, DIRECTION)
            return self._leaf_slope(node)

        varying = PARAMETER | STATE | INPUT | (TIME if moving_time else 0)
        wanted = slopes and self._with_sensitivities
        tangents = differentiated(graph, results, varying, seed) if wanted else []
        body = self._body(
            dict(enumerate(results)),
            dict(enumerate(tangents)),
            len(results),
            lambda node: not graph.depends[node] & CHANGING,
        )
        return (
            f"MODEL_FUNCTION {name}(const struct model *restrict m, vec t, "
            f"const vec *restrict x, vec *restrict out) {{\n"
            f"  const vec *restrict c = m->constants;\n{body}}}\n"
        )

    def constants(self) -> str:
        """``constants(m, out)``. Call this after every ``function``."""
        sloped = sorted(self._sloped & set(self._slots))
        tangents = differentiated(self._graph, sloped, PARAMETER, self._leaf_slope)
        body = self._body(
            {slot: node for node, slot in self._slots.items()},
            {self._slots[node]: slope for node, slope in zip(sloped, tangents, strict=True)},
            len(self._slots),
            lambda node: False,
        )
        return f"static void constants(const struct model *m, vec *restrict out) {{\n{body}}}\n"

    def _leaf_slope(self, node: Node) -> Node | None:
        graph = self._graph
        if graph.operands[node]:
            return None
        return graph.leaf(f"d_{graph.kinds[node]}", int(graph.payloads[node]), DIRECTION)

    def _body(
        self,
        values: dict[int, Node],
        tangents: dict[int, Node],
        stride: int,
        is_hoisted: Callable[[Node], bool],
    ) -> str:
        graph = self._graph
        computed = graph.reachable(
            [*values.values(), *tangents.values()],
            lambda node: graph.operands[node] and not is_hoisted(node),
        )
        # A rounding error before a jump could put 2^3 on the wrong side of 8.
        jumps = (node for node in computed if graph.kinds[node] in JUMPS)
        exact = set(graph.reachable(jumps, lambda node: not is_hoisted(node)))

        def name(node: Node) -> str:
            kind, payload = graph.kinds[node], graph.payloads[node]
            if kind == "number":
                return f"splat({_literal(payload)})"
            if kind == "d_constant":
                return f"c[d * N_CONSTANTS + {self._slot(int(payload))}]"
            if is_hoisted(node):
                return f"c[{self._slot(node)}]"
            return _LEAVES[kind].format(payload) if kind in _LEAVES else f"v{node}"

        def statement(node: Node) -> str:
            kind, operands = graph.kinds[node], [name(other) for other in graph.operands[node]]
            if kind in _OPERATIONS:
                return f"vec v{node} = {_OPERATIONS[kind].format(*operands)};"
            fast = kind in _VECTOR_FORMS and graph.depends[node] & CHANGING and node not in exact
            return f"vec v{node} = {'fast' if fast else 'exact'}_{kind}({', '.join(operands)});"

        lines = [statement(node) for node in computed if not graph.depends[node] & DIRECTION]
        lines += [f"out[{i}] = {name(node)};" for i, node in values.items()]
        if tangents:
            inner = [statement(node) for node in computed if graph.depends[node] & DIRECTION]
            inner += [f"out[d * {stride} + {i}] = {name(node)};" for i, node in tangents.items()]
            lines += ["EACH_DIRECTION(m, d) {", *(f"  {line}" for line in inner), "}"]
        return "".join(f"  {line}\n" for line in lines)

    def _slot(self, node: Node) -> int:
        return self._slots.setdefault(node, len(self._slots))


def _literal(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return "NOT_A_NUMBER" if math.isnan(value) else "INFINITE" if value > 0 else "-INFINITE"
