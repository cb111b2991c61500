"""How well a line, an Emax curve and a Hill curve describe a function that is known roughly."""

import math

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import expit

from chi_pk.arrays import Array

PARAMETERS = ("baseline", "slope", "Emax", "EC50", "Hill")
SLACK = 0.02  # of the function's range: what a network may miss of a form that is right
_LOG_HILLS = np.log([0.2, 10])
_LOG_REACH = math.log(1e3)  # of EC50, to either side of the largest input


def curve(x: Array, parameters: "pd.Series") -> Array:
    """The values of a row of ``ranked``."""
    own = parameters[list(PARAMETERS)].astype(float).fillna({"baseline": 0, "Hill": 1})
    if np.isfinite(own["slope"]):
        return own["baseline"] + own["slope"] * x
    return own["baseline"] + own["Emax"] * _share(x, np.log([own["EC50"], own["Hill"]]))


def ranked(
    x: Array, y: Array, root: Array, has_baseline: bool, n_observations: int
) -> pd.DataFrame:
    """Each form's generalised least-squares fit to ``y``, whose covariance is root·root'.

    The misfit stands for the rise in -2 log L if the form took the network's place, and
    ``delta_bic`` adds the price of its parameters.
    """
    axes, sds = np.linalg.svd(root)[:2]
    sds = np.hypot(np.pad(sds, (0, len(x) - len(sds))), SLACK * np.ptp(y) or 1.0)
    whiten, extent = (axes / sds).T, np.ptp(y) or 1.0

    def solved(shape: Array) -> tuple[Array, Array]:
        design = np.column_stack([shape, np.ones(len(x))][: 1 + has_baseline])
        coefficients = np.linalg.lstsq(whiten @ design, whiten @ y)[0]
        return coefficients, design @ coefficients - y

    def misfits(logs: Array) -> Array:
        return whiten @ solved(_share(x, logs))[1]

    fits = {"linear": (x, "slope", {})}
    if x.min() >= 0 and x.max() > 0:
        ends = np.array([np.log(x.max()) + np.array([-1, 1]) * _LOG_REACH, _LOG_HILLS]).T
        start = np.linspace(*ends[:, :1], 30)[1:-1]
        start = min(start, key=lambda logs: np.linalg.norm(misfits(logs)))
        for form, n in (("Emax", 1), ("Hill", 2)):
            start = least_squares(misfits, np.pad(start, (0, n - 1)), bounds=ends[:, :n]).x
            named = dict(zip(("EC50", "Hill"), np.exp(start), strict=False))
            fits[form] = _share(x, start), "Emax", named
    rows = {}
    for form, (shape, size, named) in fits.items():
        coefficients, residuals = solved(shape)
        own = dict(zip((size, "baseline"), coefficients, strict=False)) | named
        misfit = np.square(whiten @ residuals).sum()
        rows[form] = own | {
            "delta_bic": misfit + len(own) * math.log(n_observations),
            "error": 100 * np.sqrt(np.square(residuals).mean()) / extent,
        }
    table = pd.DataFrame(list(rows.values()), list(rows), ["delta_bic", "error", *PARAMETERS])
    table["delta_bic"] -= table["delta_bic"].min()
    return table.astype(float).sort_values("delta_bic").rename_axis("form")


@np.errstate(divide="ignore")
def _share(x: Array, logs: Array) -> Array:
    """xⁿ / (EC50ⁿ + xⁿ), from the logarithms of EC50 and, unless it is 1, of n."""
    return expit(np.exp(logs[1:].sum()) * (np.log(x) - logs[0]))
