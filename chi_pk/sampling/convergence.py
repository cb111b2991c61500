"""Whether a posterior's draws can be trusted, in words that name the parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from chi_pk.arrays import Array, Mask
from chi_pk.sampling.dataset import statistic
from chi_pk.sampling.diagnostics import MIN_DRAWS, ess_bulk, ess_tail, plain_rhat, rhat
from chi_pk.sampling.summary import labelled_draws

MAX_RHAT = 1.01
# Among thousands of individual-level values some would pass 1.01 by chance.
MAX_INDIVIDUAL_RHAT = 1.05
MIN_ESS = 400
MAX_DIVERGING_SHARE = 0.01
MAX_NAMES = 8


class Verdict(NamedTuple):
    converged: bool  # a few divergences are a finding, but leave this true
    findings: list[str]


def judge(posterior: xr.Dataset, max_tree_depth: int | None = None) -> Verdict:
    """Check R-hat, the effective sample sizes and the sampler's own statistics."""
    if posterior.sizes["draw"] < MIN_DRAWS:
        return Verdict(False, ["There are too few draws to judge convergence. Take more."])
    top = [name for name, variable in posterior.data_vars.items() if variable.ndim == 2]
    labels, draws = labelled_draws(posterior[top])
    rhats, ess = rhat(draws), np.minimum(ess_bulk(draws), ess_tail(draws))
    # NaN means that a chain never moved, so it must fail.
    apart = _named(labels, rhats, ~(rhats <= MAX_RHAT), ".3f")
    for name in posterior.drop_vars(top).data_vars:
        own_labels, own_draws = labelled_draws(posterior[[name]])
        rhats = plain_rhat(own_draws)
        apart += _named(own_labels, rhats, rhats > MAX_INDIVIDUAL_RHAT, ".3f")
    scarce = _named(labels, ess, ~(ess >= MIN_ESS), ".0f")

    findings = []
    if apart:
        findings.append(
            f"The chains disagree: R-hat is high for {_listed(apart)}. Take more draws. If that "
            "does not help, the posterior may have several modes or need firmer priors."
        )
    if scarce:
        findings.append(
            f"The effective sample size is below {MIN_ESS} for {_listed(scarce)}. Take more draws."
        )
    converged = not findings
    diverging = statistic(posterior, "diverging")
    if diverging.any():
        converged &= bool(diverging.mean() <= MAX_DIVERGING_SHARE)
        findings.append(
            f"{diverging.sum()} of {diverging.size} trajectories diverged, mostly at "
            f"{_place(labels, draws, diverging)}. The draws may miss that region. "
            "Raise target_accept towards 1, or use priors that rule the region out."
        )
    if not converged and max_tree_depth is not None:
        share = np.mean(statistic(posterior, "tree_depth") >= max_tree_depth)
        if share > 0.1:
            findings.append(f"{share:.0%} of trajectories were cut short. Raise max_tree_depth.")
    return Verdict(converged, findings)


def _named(labels: Sequence[str], values: Array, failed: Mask, style: str) -> list[str]:
    return [f"{labels[i]} ({values[i]:{style}})" for i in np.flatnonzero(failed).tolist()]


def _listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + rest


def _place(labels: Sequence[str], draws: Array, diverging: Mask) -> str:
    """The parameters whose divergent draws lie furthest into a tail."""
    typical = np.median(draws[:, diverging], axis=1)
    shift = np.mean(draws < typical[:, None, None], axis=(1, 2)) - 0.5
    furthest = np.argsort(-np.abs(shift))[:2]
    return " and ".join(f"{'high' if shift[i] > 0 else 'low'} {labels[i]}" for i in furthest)
