"""What is left of a model when nobody is dosed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import myokit

from chi_pk.data.dose_needs import DoseNeeds, Infusion
from chi_pk.data.doses import INFUSION_CODES
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import reached
from chi_pk.symbolic.graph import ZERO, Node
from chi_pk.symbolic.system import System, system_of

# An operation is 0 if any of its operands is, if all are, or if the first is.
_PRODUCTS = ("mul", "guarded_mul")
_SUMS = ("add", "sub", "min", "max")
_SCALINGS = ("div", "pow", "neg", "abs", "sqrt", "sin", "tanh")


def dose_needs(
    description: Description, outputs: Sequence[str], fixed: Mapping[int, float]
) -> DoseNeeds:
    """What doses are to these outputs, with the parameters at these indices fixed."""
    system, keys = system_of(description), list(description.parameters)
    zeros = {system.variables[key] for index, key in enumerate(keys) if fixed.get(index) == 0}
    zeros |= {node for clock in system.clocks.values() for node in clock}
    alive = _not_always_zero(system, zeros)
    idle = {name for name in description.states if system.variables[name] not in alive}
    has_modifiers = any(state.dose_modifiers for state in description.states.values())
    formulas = {name: state.derivative for name, state in description.states.items()}
    formulas |= description.derived
    takes_doses = bool(system.clocks or idle & reached(map(myokit.Name, outputs), formulas))
    free = {key for index, key in enumerate(keys) if index not in fixed}
    return DoseNeeds(
        takes_doses or has_modifiers,
        takes_doses and not any(system.variables[output] in alive for output in outputs),
        tuple(
            Infusion(statement, index, name)
            for index, (name, state) in enumerate(description.states.items())
            for statement, tree in state.modifiers.items()
            if statement in INFUSION_CODES and free & reached([tree], description.derived)
        ),
    )


def _not_always_zero(system: System, zeros: set[Node]) -> set[Node]:
    """The nodes that may leave 0 without a dose. The ``zeros`` are leaves that cannot."""
    graph = system.graph
    feeds: dict[Node, Sequence[Node]] = {}  # what can move a node from 0
    for node, (kind, operands) in enumerate(zip(graph.kinds, graph.operands, strict=True)):
        if kind in _PRODUCTS or kind in _SUMS:
            feeds[node] = operands
        elif kind in _SCALINGS:
            feeds[node] = operands[:1]
        elif kind == "select":
            feeds[node] = operands[1:]
    by_state = zip(system.initial, system.rest.guesses, system.derivatives, strict=True)
    for index, sources in enumerate(by_state):
        feeds[graph.state(index)] = sources
    for state, value in (pair for event in system.assignments for pair in event):
        feeds[state] = (*feeds[state], value)
    for index, value in system.updates.items():
        feeds[graph.state(index)] = (*feeds[graph.state(index)], value)
    users = defaultdict(list)
    for node, feeders in feeds.items():
        for feeder in feeders:
            users[feeder].append(node)

    alive = set(range(len(graph.kinds))) - feeds.keys() - zeros - {ZERO}
    waiting = list(alive)
    while waiting:
        for user in users[waiting.pop()]:
            is_product = graph.kinds[user] in _PRODUCTS
            if user not in alive and (not is_product or alive.issuperset(feeds[user])):
                alive.add(user)
                waiting.append(user)
    return alive
