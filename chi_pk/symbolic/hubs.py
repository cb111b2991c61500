"""The few quantities through which many parameters act, as a clearance is for its covariates."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from chi_pk.symbolic.derivatives import JUMPS
from chi_pk.symbolic.graph import PARAMETER, Graph, Node

_Port = tuple[Node, bool]  # a node's way in (False) or out (True)
_SINK: _Port = (-1, False)


def find_hubs(graph: Graph, roots: list[Node], may_be_hub: Callable[[Node], bool]) -> list[Node]:
    """The fewest nodes that cut every path from the parameters to the roots' derivatives.

    Of equal cuts it is the one nearest the parameters, found as a maximum flow. It is empty unless
    it saves at least two directions.
    """
    nodes = graph.reachable(
        roots, lambda node: graph.depends[node] & PARAMETER and graph.kinds[node] not in JUMPS
    )
    room: dict[_Port, dict[_Port, float]] = defaultdict(dict)
    for root in roots:
        room[root, True][_SINK] = math.inf
    for node in nodes:
        room[node, False][node, True] = 1 if may_be_hub(node) else math.inf
        for operand in graph.operands[node]:
            room[operand, True][node, False] = math.inf

    sources = [(node, False) for node in nodes if not graph.operands[node]]
    for source in sources:
        before, port = _search(room, [source]), _SINK
        while (earlier := before.get(port)) is not None:
            room[earlier][port] -= 1
            room[port][earlier] = room[port].get(earlier, 0) + 1
            port = earlier
    reached = _search(room, sources)
    hubs = [node for node in nodes if (node, False) in reached and (node, True) not in reached]
    return hubs if len(hubs) + 2 <= len(sources) else []


def _search(
    room: dict[_Port, dict[_Port, float]], sources: Iterable[_Port]
) -> dict[_Port, _Port | None]:
    """The ports that more flow can reach, up to the sink, each with the one before it."""
    before: dict[_Port, _Port | None] = dict.fromkeys(sources)
    waiting = list(before)
    while waiting and _SINK not in before:
        port = waiting.pop()
        for other, left in room[port].items():
            if left and other not in before:
                before[other] = port
                waiting.append(other)
    return before
