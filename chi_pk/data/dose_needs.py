"""What a model needs of the doses in the data that it is fitted to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from chi_pk.data.cells import Cells, listed
from chi_pk.data.doses import INFUSION_CODES


class Infusion(NamedTuple):
    """A model's ``rate(x)`` or ``duration(x)``."""

    statement: str
    state: int
    name: str  # of the state


class DoseNeeds(NamedTuple):
    """What doses are to a model. A model whose equations are unknown needs none."""

    takes_doses: bool = False  # It has a route, or a part that only a dose sets going.
    is_blank: bool = False  # Without doses every output is 0.
    infusions: tuple[Infusion, ...] = ()  # those that read a free parameter


def require_doses(cells: Cells, doses: NDArray[np.void], needs: DoseNeeds, stated: bool) -> None:
    """Refuse data whose doses leave part of a model idle, and so its parameters at their starts.

    With ``stated`` the user has said where the doses are, so none can have been overlooked.
    """
    if cells.conventions.format_1 or not cells.conventions.checks_doses:
        return
    gives_drug = (doses["amount"] > 0).any() or doses["rate"].any()
    if (needs.is_blank and not gives_drug) or (needs.takes_doses and not (len(doses) or stated)):
        if stated:
            advice = "Give them in the data, or with the model's set_dosing_regimen."
        elif "AMT" in cells:
            advice = "No row has an AMT above 0. Did a query leave the doses out?"
        else:
            advice = (
                f"Its columns are {listed(list(cells.columns))}. If AMT goes by another name, "
                "read the table with columns={'AMT': '...'}."
            )
        if needs.is_blank:
            advice += " If the drug is there from the start, give its state a start value."
        else:
            advice += " If nobody was dosed, say so with a dose of 0: a row with EVID 1 and AMT 0."
        raise ValueError(f"{cells.source} has no doses, but the model takes doses. {advice}")
    for statement, state, name in needs.infusions:
        code = INFUSION_CODES[statement]
        if not ((doses["state"] == state) & (doses["rate"] == code)).any():
            raise ValueError(
                f"{cells.source} has no dose that asks for the model's {statement}({name}), so its "
                f"parameters cannot be estimated. Set RATE to {code:g} on the doses that it is "
                "for, or else remove the statement or fix its parameters."
            )
