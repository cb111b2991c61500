"""What a fit's arguments and its end say of the parameters that the equations keep positive."""

from collections.abc import Sequence

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.result import Estimate
from chi_pk.estimation.starts.pooled_least_squares import predictions
from chi_pk.likelihood.likelihood import Bounds, Likelihood
from chi_pk.likelihood.positivity import kept_positive

_FACTORS = np.array([1, 1e-3, 1e2, 1e4, 1e8, 1e12])
_NO_CHANGE = 0.01  # in log L


def positive_in_fit(
    likelihood: Likelihood, use_prior: bool, theta: Array, bounds: Bounds
) -> list[str]:
    """``kept_positive``, but for those with a start or a bound below 0."""
    quantities, signed = likelihood.quantities, set()
    for name, role, start in zip(likelihood.names, quantities.roles, theta, strict=False):
        lower, upper = bounds.get(name, (0.0, None))
        # An upper bound alone only caps it.
        is_free = (upper is None or upper <= 0) if lower is None else lower < 0
        is_own = role.kind in ("pooled", "heterogeneous", "mean") and not role.shifted
        if is_own and quantities.links[role.dims[0]].lower < 0 and (is_free or start < 0):
            signed.add(quantities.dims[role.dims[0]])
    return [name for name in kept_positive(likelihood, use_prior) if name not in signed]


@np.errstate(all="ignore")
def note_zeros(likelihood: Likelihood, positive: Sequence[str], estimate: Estimate) -> None:
    """Say which have fallen to 0. One that is huge, or does nothing, is on no boundary."""
    subjects, quantities = likelihood.subjects, likelihood.quantities
    for name in list(estimate.on_boundary):
        index = likelihood.names.index(name)
        role, label = quantities.roles[index], quantities.labels[index]
        if (
            role.kind not in ("pooled", "heterogeneous")
            or quantities.dims[role.dims[0]] not in positive
            or likelihood.bounded[index]
        ):
            continue
        if estimate.theta[index] > 0:
            psi = np.repeat(estimate.psi[None], len(_FACTORS), axis=0)
            psi[..., role.dims[0]] *= _FACTORS[:, None]
            values = subjects.terms(predictions(subjects, psi), psi).sum(1)
            is_same = np.abs(values - values[0]) < _NO_CHANGE
            if is_same.all() or not is_same[1]:
                estimate.on_boundary.remove(name)
                continue
        estimate.message += (
            f" {label} fell to 0, and the equations need it to be positive. If it may be "
            f"negative, give bounds={{{label!r}: (None, None)}}."
        )
