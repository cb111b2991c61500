"""chi's rules for the names, order and units of a model that comes from a file."""

from collections.abc import Container, Mapping

import myokit

from chi_pk.symbolic.description import Parameter

BASE_UNITS = ("g", "m", "s", "A", "K", "cd", "mol")  # in the order of a unit's exponents


def start_key(state: str) -> str:
    """The key of the parameter that holds a state's start value."""
    return f"init({state})"


def in_order(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """The states' start values, which are not labelled by key, then the constants; each sorted."""
    return dict(sorted(parameters.items(), key=lambda kv: (kv[1].label == kv[0], kv[1].label)))


def ordered_parameters(
    starts: Mapping[str, float], constants: Mapping[str, float]
) -> dict[str, Parameter]:
    """The states' start values, labelled as the states, and the constants, ``in_order``."""
    return in_order(
        {start_key(state): Parameter(state, value) for state, value in starts.items()}
        | {key: Parameter(key, value) for key, value in constants.items()}
    )


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, or else the first of ``name_1``, ``name_2``, ... that is not taken."""
    candidate, count = name, 0
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate


def unit_texts(units: Mapping[str, myokit.Unit | None]) -> dict[str, str]:
    """The units that ``myokit.parse_unit`` can read, as its text. It reads whole powers only."""
    texts = {}
    for key, unit in units.items():
        if unit is None or not abs(unit.multiplier_log_10()) < 300:
            continue
        powers = dict(zip(BASE_UNITS, unit.exponents(), strict=True))
        if all(float(power).is_integer() for power in powers.values()):
            product = "*".join(f"{base}^{power:.0f}" for base, power in powers.items() if power)
            texts[key] = f"{product or 1} ({unit.multiplier():.14g})"
    return texts
