"""The graph of expressions."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chi_pk.symbolic.graph import ZERO, Graph
from chi_pk.symbolic.tracing import Traced


def test_threads_that_add_nodes_at_once_get_their_own():
    graph, numbers, interval = Graph(), range(20_000), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = pool.map(lambda k: [*map(graph.number, numbers[k::4])], range(4))
            values = [[graph.payloads[node] for node in nodes] for nodes in list(found)]
    finally:
        sys.setswitchinterval(interval)
    assert values == [list(numbers[k::4]) for k in range(4)]


def test_a_traced_reduction_keeps_its_start_or_is_refused():
    graph = Graph()
    row = Traced(graph, [graph.state(0)])
    node = np.maximum.reduce(row, initial=0.0).nodes.item()
    assert (graph.kinds[node], graph.operands[node]) == ("max", (ZERO, graph.state(0)))
    for ufunc, options in [(np.maximum, {}), (np.add, {"where": [False]})]:
        with pytest.raises(TypeError):
            ufunc.reduce(row, **options)
