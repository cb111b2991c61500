"""Graph nodes as C functions. Only indices reach the source, never a user's names."""

import math
from collections.abc import Callable, Iterable, Sequence

from chi_pk.symbolic.derivatives import JUMPS, differentiated, pulled_back
from chi_pk.symbolic.graph import (
    ARRAYS,
    CHANGING,
    DIRECTION,
    INPUT,
    PARAMETER,
    STATE,
    TIME,
    ZERO,
    Graph,
    Node,
)

# `d` counts directions from 1. An array holds its values, then their derivatives along each.
_LEAVES = {
    "time": "t",
    "residue": "m->residue[0]",
    "state": "x[{}]",
    "input": "m->inputs[{}]",
    "switch": "m->switches[{}]",
    "parameter": "m->parameters[{}]",
    "covariate": "m->covariates[{}]",
    "hub": "m->hubs[{}]",
    "seed": "seeds[{}]",
    "constant_seed": "m->constant_gradient[{}]",
    "d_time": "m->delay[d]",
    "d_residue": "splat(0.)",
    "d_state": "x[d * N + {}]",
    "d_input": "m->inputs[d * N + {}]",
    "d_hub": "m->hubs[d * N_HUBS + {}]",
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
        self._exact: set[Node] = set()

    @property
    def n_constants(self) -> int:
        return len(self._slots)

    def function(
        self, name: str, results: list[Node], slopes: bool = True, moving_time: bool = False
    ) -> str:
        """``name(m, t, x, out)``. With ``moving_time``, t has the derivatives ``m->delay``."""
        graph = self._graph

        def seed(node: Node) -> Node | None:
            if self._is_hoisted(node):
                self._sloped.add(node)
                return graph.leaf("d_constant", node, DIRECTION)
            return self._leaf_slope(node)

        varying = PARAMETER | STATE | INPUT | (TIME if moving_time else 0)
        wanted = slopes and self._with_sensitivities
        tangents = differentiated(graph, results, varying, seed) if wanted else []
        body = self._body(
            {f"out[{i}] = {{}};": node for i, node in enumerate(results)},
            {f"out[d * {len(results)} + {i}] = {{}};": node for i, node in enumerate(tangents)},
            self._is_hoisted,
        )
        return (
            f"MODEL_FUNCTION {name}(const struct model *restrict m, vec t, "
            f"const vec *restrict x, vec *restrict out) {{\n"
            f"  const vec *restrict c = m->constants;\n{body}}}\n"
        )

    @property
    def sloped(self) -> list[Node]:
        """The constants whose derivatives the functions so far read."""
        return sorted(self._sloped & set(self._slots))

    def constants(self, hubs: Sequence[Node] = (), fast: bool = False) -> str:
        """``constants(m, out)``. Call this after every ``function``.

        It reads the ``hubs`` and their derivatives from the model. ``fast`` allows vector forms.
        """
        graph = self._graph
        leaves = {node: graph.leaf("hub", k, PARAMETER) for k, node in enumerate(hubs)}
        own = dict(zip(self._slots, graph.substituted(self._slots, leaves, PARAMETER), strict=True))
        self._exact.update([own[node] for node in self._exact & set(own)])
        sloped = self.sloped
        tangents = differentiated(graph, map(own.__getitem__, sloped), PARAMETER, self._leaf_slope)
        body = self._body(
            {f"out[{slot}] = {{}};": own[node] for node, slot in self._slots.items()},
            {
                f"out[d * N_CONSTANTS + {self._slots[node]}] = {{}};": slope
                for node, slope in zip(sloped, tangents, strict=True)
            },
            lambda node: False,
            fast,
        )
        return f"static void constants(const struct model *m, vec *restrict out) {{\n{body}}}\n"

    def unhoisted(self, name: str, results: list[Node], fast: bool) -> str:
        """``name(m, out)``, for nodes that depend on parameters and covariates alone."""
        self._keep_exact(self._slots)
        lines = {f"out[{i}] = {{}};": node for i, node in enumerate(results)}
        body = self._body(lines, {}, lambda node: False, fast)
        return f"static void {name}(const struct model *m, vec *restrict out) {{\n{body}}}\n"

    def function_back(self, name: str, results: list[Node], n_states: int) -> str:
        """``name_back(m, t, x, seeds, out)``: the gradient of the sum of results × seeds.

        ``out`` gets that by the states. The rest is added to the model's gradients.
        """
        graph = self._graph
        seeded = [(node, graph.leaf("seed", i, INPUT)) for i, node in enumerate(results)]
        gradient, learning = pulled_back(
            graph, seeded, lambda node: self._is_hoisted(node) or not graph.operands[node]
        )
        lines = {f"/* {{}}, network call {i} */": node for i, node in enumerate(learning)}
        for i in range(n_states):
            lines[f"out[{i}] = keep(m->active, {{}});"] = gradient.pop(graph.state(i), ZERO)
        for node, slope in gradient.items():
            self._sloped.add(node)
            lines[f"m->constant_gradient[{self._slot(node)}] += keep(m->active, {{}});"] = slope
        body = self._body(lines, {}, self._is_hoisted)
        return (
            f"OUT_OF_LINE void {name}_back(const struct model *m, vec t, const vec *x, "
            f"const vec *seeds, vec *restrict out) {{\n"
            f"  const vec *restrict c = m->constants;\n{body}}}\n"
        )

    def constants_back(self) -> str:
        """``constants_back(m)``, from the constants' gradient to the parameters'."""
        graph = self._graph
        seeded = [
            (node, graph.leaf("constant_seed", self._slots[node], INPUT))
            for node in sorted(self._sloped)
        ]
        gradient, learning = pulled_back(graph, seeded, lambda node: not graph.operands[node])
        lines = {f"/* {{}}, network call {i} */": node for i, node in enumerate(learning)}
        for node, slope in gradient.items():
            lines[f"m->gradient[{graph.payloads[node]}] += keep(m->active, {{}});"] = slope
        body = self._body(lines, {}, lambda node: False)
        return f"OUT_OF_LINE void constants_back(const struct model *m) {{\n{body}}}\n"

    def _is_hoisted(self, node: Node) -> bool:
        return not self._graph.depends[node] & CHANGING and self._graph.kinds[node] != "weights"

    def _network_statement(self, node: Node, name: Callable[[Node], str]) -> str:
        graph, kind = self._graph, self._graph.kinds[node]
        first, *rest = graph.operands[node]
        weights = first
        while graph.operands[weights]:
            weights = graph.operands[weights][0]
        k = graph.payloads[weights]
        if kind == "unit":
            index = int(graph.payloads[rest[0]])
            return f"vec v{node} = v{first}[{f'N_UNITS_{k} ' if index < 0 else ''}{index}];"
        if kind == "weight_slope":
            return f"vec v{node} = weight_slope(NETWORK_{k}, m->wrt[d - 1], v{first}, v{rest[0]});"
        start = "0" if kind == "network" else f"N_UNITS_{k} - {len(rest)}"
        given = " ".join(f"v{node}[{start} + {i}] = {name(other)};" for i, other in enumerate(rest))
        values = "" if kind == "network" else f"v{first}, "
        return f"vec v{node}[N_UNITS_{k}]; {given} {kind}_{k}(m, {values}v{node});"

    def _leaf_slope(self, node: Node) -> Node | None:
        graph = self._graph
        if graph.operands[node]:
            return None
        return graph.leaf(f"d_{graph.kinds[node]}", int(graph.payloads[node]), DIRECTION)

    def _body(
        self,
        values: dict[str, Node],
        tangents: dict[str, Node],
        is_hoisted: Callable[[Node], bool],
        fast: bool = False,
    ) -> str:
        """Statements that compute the nodes, then each key with its node's name filled in.

        Those of ``tangents`` are repeated for each direction.
        """
        graph = self._graph
        computed = graph.reachable(
            [*values.values(), *tangents.values()],
            lambda node: graph.operands[node] and not is_hoisted(node),
        )
        self._keep_exact(computed)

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
            kind = graph.kinds[node]
            if kind in (*ARRAYS, "unit", "weight_slope"):
                return self._network_statement(node, name)
            operands = [name(other) for other in graph.operands[node]]
            if kind in _OPERATIONS:
                return f"vec v{node} = {_OPERATIONS[kind].format(*operands)};"
            may_round = (fast or graph.depends[node] & CHANGING) and node not in self._exact
            form = "fast" if may_round and kind in _VECTOR_FORMS else "exact"
            return f"vec v{node} = {form}_{kind}({', '.join(operands)});"

        lines = [statement(node) for node in computed if not graph.depends[node] & DIRECTION]
        lines += [line.format(name(node)) for line, node in values.items()]
        if tangents:
            inner = [statement(node) for node in computed if graph.depends[node] & DIRECTION]
            inner += [line.format(name(node)) for line, node in tangents.items()]
            lines += ["EACH_DIRECTION(m, d) {", *(f"  {line}" for line in inner), "}"]
        return "".join(f"  {line}\n" for line in lines)

    def _keep_exact(self, roots: Iterable[Node]) -> None:
        """A rounding error before a jump could put 2^3 on the wrong side of 8."""
        graph = self._graph
        below = graph.reachable(roots, graph.operands.__getitem__)
        jumps = (node for node in below if graph.kinds[node] in JUMPS)
        self._exact.update(graph.reachable([*jumps, *self._exact], graph.operands.__getitem__))

    def _slot(self, node: Node) -> int:
        return self._slots.setdefault(node, len(self._slots))


def _literal(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return "NOT_A_NUMBER" if math.isnan(value) else "INFINITE" if value > 0 else "-INFINITE"
