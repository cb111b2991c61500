"""Without ``INTERACTION``, each residual variance is the one at ``ETA`` = 0."""

from collections.abc import Collection

import numpy as np
from myokit import Name

from chi_pk.data.schedule import is_dose
from chi_pk.nonmem.algebra import ZERO
from chi_pk.nonmem.naming import Identifiers
from chi_pk.nonmem.observations import Output
from chi_pk.nonmem.steps import Estimation
from chi_pk.nonmem.variables import Variables
from chi_pk.symbolic.expressions import Expression


def leave_out_interaction(
    variables: Variables,
    outputs: list[Output],
    sides: dict[str, Expression],
    memories: Collection[str],
    etas: Collection[str],
    names: Identifiers,
    step: Estimation,
) -> ValueError | None:
    """Rewrite the variances, where the method would not hold them by itself; or say why not.

    ``sides`` has the states' equations, and gains a typical copy of each that a variance reads.
    """
    normal = [own for own in outputs if own.distribution == "normal"]
    sds, idle = [own.arguments[1] for own in normal], set(etas)
    equations: dict[str, Expression] = {}
    if step.method in ("fo", "foce"):
        idle -= variables.leaves(*sides.values(), *(own.arguments[0] for own in outputs))
    else:
        read = variables.leaves(*sds)
        while more := {left for left in sides if _state(left) in read} - equations.keys():
            equations |= {left: tree for left, tree in sides.items() if left in more}
            read |= variables.leaves(*equations.values())
        if idle.isdisjoint(read) and read.isdisjoint(memories):
            return None
        columns = variables.data.columns if variables.data else {}
        is_dosed = (
            not columns or is_dose(columns["EVID"]).any() or np.any(columns.get("CMT", 0) < 0)
        )
        if not read.isdisjoint(memories) or (equations and is_dosed):
            return step.place.error(
                "without INTERACTION, only FO and FOCE support a variance that follows a dosed "
                "compartment. Add INTERACTION"
            )
    copies = {x: names.fresh(f"{x}_TYPICAL") for x in dict.fromkeys(map(_state, equations))}
    given = dict.fromkeys(map(Name, idle), ZERO) | {Name(a): Name(b) for a, b in copies.items()}
    new = {
        f"{left.partition('(')[0]}({copies[_state(left)]})": own for left, own in equations.items()
    }
    trees = variables.under([*sds, *new.values()], given, "TYPICAL")
    sides.update(zip(new, trees[len(sds) :], strict=True))
    for own, sd in zip(normal, trees, strict=False):
        own.arguments[1] = sd
    return None


def _state(left: str) -> str:
    return left.partition("(")[2][:-1]
