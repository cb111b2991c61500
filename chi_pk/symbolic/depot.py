"""Adding a depot, from which doses are absorbed at a first-order rate."""

from dataclasses import replace

import myokit

from chi_pk.symbolic.description import Description, Parameter, State
from chi_pk.symbolic.naming import in_order, start_key, unused_name


def with_depot(description: Description, target: str, sort: bool) -> tuple[Description, str]:
    """The model with a last state that drains into the target, and that state's name.

    With ``sort`` the two new parameters take their places in chi's order; else they come last.
    """
    taken = {
        name.partition(".")[0]
        for name in (*description.states, *description.parameters, *description.derived)
    }
    component = unused_name("dose", taken)
    depot, rate = f"{component}.drug_amount", f"{component}.absorption_rate"
    start = start_key(depot)

    flow = myokit.Multiply(myokit.Name(rate), myokit.Name(depot))
    filled = description.states[target]
    states = {
        **description.states,
        target: replace(filled, derivative=myokit.Plus(filled.derivative, flow)),
        depot: State(myokit.PrefixMinus(flow), myokit.Name(start)),
    }
    parameters = {**description.parameters, start: Parameter(depot, 0), rate: Parameter(rate, 1)}
    if sort:
        parameters = in_order(parameters)
    return replace(description, states=states, parameters=parameters), depot
