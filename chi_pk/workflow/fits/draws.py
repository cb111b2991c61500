"""A fit in the form of a posterior: its estimates, and one subject's parameters given them."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from chi_pk.analysis.conditional import conditional_draws
from chi_pk.arrays import Array
from chi_pk.data.subjects import id_text
from chi_pk.estimation.mixed_model import MixedModel
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.workflow.fit import Fit

N_DRAWS = 4000


def draws_of(fit: Fit, individual: Any, rng: np.random.Generator) -> xr.Dataset:
    """Draws in which θ is the estimate. The ``individual`` has its conditional distribution."""
    binding, dims = fit._binding, ("chain", "draw", "individual")
    if fit._task.has_failed(fit._estimate):
        warnings.warn(f"The fit did not converge. {fit.message}", ConvergenceWarning, 4)
    values = np.broadcast_to(fit._theta[:, None, None], (len(fit._theta), 1, N_DRAWS))
    draws = xr.Dataset({n: (dims[:2], a) for n, a in zip(binding.names, values, strict=True)})
    if individual is None or not binding.flat.n_hierarchical_dim:
        return draws
    psi = _conditional(fit, binding.study.position(individual), rng)
    for dim in binding.flat.hierarchical_dims:
        draws[binding.submodels.names[dim]] = dims, psi[None, ..., dim], {"holds": "psi"}
    return draws.assign_coords(individual=[id_text(individual)])


def _conditional(fit: Fit, position: int, rng: np.random.Generator) -> Array:
    """``(N_DRAWS, 1, n_dim)``: ψ of the subject at this position."""
    binding = fit._binding
    if not fit._model.gaussian or binding.flat.plan.of("heterogeneous"):
        raise ValueError(
            "A fit gives a known patient's uncertainty only under a population model of the "
            "Gaussian family. Use the posterior from problem.sample."
        )
    assert binding.population is not None
    covariates = None if binding.covariates is None else binding.covariates[[position]]
    model = MixedModel(binding.subjects.select([position]), binding.population, covariates)
    return conditional_draws(model, fit._theta, N_DRAWS, rng)
