"""A model's equations and units, as people write them."""

import functools

import myokit

from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import TIME, Expression
from chi_pk.symbolic.naming import start_key
from chi_pk.symbolic.writing import Writer

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "week": 604_800}  # in each unit of time


def short(key: str) -> str:
    """A variable's name as it is shown."""
    return "t" if key == TIME else key.removeprefix("global.")


def text_of(expression: Expression, description: Description) -> str:
    """One of a model's expressions, with the prefix ``global.`` left out."""
    return Writer(short, description.networks, digits=12).text(expression).replace(" + -", " - ")


def equations_of(description: Description) -> list[str]:
    """A line for each equation and event."""
    sides: dict[str, Expression] = {}
    for key, state in description.states.items():
        sides[f"dot({short(key)})"] = state.derivative
        sides |= {f"{kind}({short(key)})": value for kind, value in state.modifiers.items()}
        start = text_of(state.initial, description)
        if start != short(start_key(key)) and start != "0" and not start.startswith("0 * "):
            sides[f"init({short(key)})"] = state.initial
    sides |= {short(key): value for key, value in description.derived.items()}
    lines = [f"{left} = {text_of(right, description)}" for left, right in sides.items()]
    for event in description.events:
        changes = (
            f"{short(key)} = {text_of(v, description)}" for key, v in event.assignments.items()
        )
        lines.append(f"when {text_of(event.trigger, description)}: {', '.join(changes)}")
    return lines


def unit_of(key: str, description: Description) -> str:
    """The unit that a model states for a variable, if it is a common one. Else it is empty."""
    if key not in description.units:
        return ""
    unit = myokit.parse_unit(description.units[key])
    return next((name for name, own in _common_units() if myokit.Unit.close(unit, own)), "")


@functools.cache
def _common_units() -> list[tuple[str, myokit.Unit]]:
    """Of equal units, such as mg/L and µg/mL, the first is shown."""
    units = myokit.units
    prefixes = {"": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9, "p": 1e-12}
    bases = {"g": units.g, "mol": units.mol}
    amounts = [(p + name, base * f) for name, base in bases.items() for p, f in prefixes.items()]
    return [
        *((name, units.s * seconds) for name, seconds in SECONDS.items()),
        *[("L", units.L), ("cm³", units.L / 1000), *amounts],
        *((f"{name}/L", amount / units.L) for name, amount in amounts),
        *(
            (f"{name}/{time}", amount / (units.s * seconds))
            for name, amount in [("1", units.dimensionless), ("L", units.L), *amounts]
            for time, seconds in SECONDS.items()
        ),
    ]
