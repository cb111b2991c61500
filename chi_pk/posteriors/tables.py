"""A posterior in the tables, and under the names, that a fit has."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chi_pk.estimation.methods import LAPLACE
from chi_pk.formats.provenance import PROBLEM
from chi_pk.posteriors.drawn_subjects import Posterior
from chi_pk.results.covariate_ratios import covariate_ratios
from chi_pk.results.derived import Derived, population_values
from chi_pk.results.parameter_table import described
from chi_pk.results.subjects import Individuals
from chi_pk.results.uncertainty import Drawn

MEDIAN_DRAWS = 2000  # the most from which the subjects' medians are taken


class PosteriorTables:
    """Its estimates are medians, and its standard errors are the draws' SDs."""

    def __init__(self, posterior: Posterior):
        self._posterior, self._likelihood = posterior, posterior.fitted
        self.uncertainty = Drawn(posterior.fitted, posterior.theta)

    def draws(self, formulas: Mapping[str, str] | None = None) -> xr.Dataset:
        """The result of ``problem.parameter_draws``."""
        posterior, free = self._posterior, set(self._likelihood.quantities.labels)
        values = population_values(self._likelihood, posterior.theta)
        title = self._likelihood.quantities.title
        values = {title(name): own for name, own in values.items() if name in free}
        if formulas:
            derived = Derived(self._likelihood, formulas)
            values |= dict(zip(derived.names, derived(posterior.theta).T, strict=True))
        samples = posterior.draws.samples.drop_dims("individual", errors="ignore")
        return xr.Dataset(
            {name: (("chain", "draw"), a.reshape(posterior.shape)) for name, a in values.items()},
            samples.coords,
            {name: own for name, own in samples.attrs.items() if name != PROBLEM},
        )

    def parameter_table(self, level: float) -> pd.DataFrame:
        """The result of ``problem.parameter_table``."""
        likelihood, thetas = self._likelihood, self._posterior.theta
        quantities = likelihood.quantities
        errors = self.uncertainty.table(quantities.of, quantities.labels, level)
        has_subjects = likelihood.flat.hierarchical_dims and self._has_all_subjects
        shrinkage = self.individuals.all_shrinkage() if has_subjects else {}
        return described(likelihood, thetas, errors, shrinkage)

    def covariate_effects(self, **choices: Any) -> pd.DataFrame:
        """The result of ``problem.covariate_effects``."""
        return covariate_ratios(self.uncertainty, **choices)

    @cached_property
    def individuals(self) -> Individuals:
        """Each subject at the medians of its draws, among those in its likeliest class."""
        posterior, likelihood, theta = self._posterior, self._likelihood, self.uncertainty.theta
        psi = likelihood.psi(theta, np.zeros((likelihood.n_ids, likelihood.n_effects)))
        dims, mixture = list(likelihood.flat.hierarchical_dims), likelihood.model.mixture
        if dims and not self._has_all_subjects:
            raise ValueError("This needs a posterior with the draws of all the data's subjects.")
        subjects, rng = posterior.subjects(None), np.random.default_rng(0)
        n = len(posterior.theta)
        rows = np.arange(0, n, math.ceil(n / MEDIAN_DRAWS))
        blocks = np.array_split(rows, min(len(rows), math.ceil(len(rows) * subjects.size / 2**18)))
        dims += [likelihood.quantities.dims.index(mixture.name)] if mixture else []
        drawn = np.concatenate([subjects.psi(block, rng)[..., dims] for block in blocks])
        if mixture:
            classes = 1 + np.arange(len(mixture.probabilities))
            likeliest = classes[(drawn[..., -1:] == classes).sum(axis=0).argmax(axis=1)]
            drawn[drawn[..., -1] != likeliest] = np.nan
        psi[:, dims] = (np.nanmedian if mixture else np.median)(drawn, axis=0)
        return Individuals(LAPLACE, theta, likelihood, psi)

    @property
    def _has_all_subjects(self) -> bool:
        return len(self._posterior.ids) == self._likelihood.n_ids
