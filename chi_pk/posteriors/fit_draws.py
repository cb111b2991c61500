"""A fit in the place of a posterior: its estimates, and its subjects' parameters given them."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from chi_pk.arrays import Array, Indices
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.posteriors.drawn_subjects import Posterior
from chi_pk.prediction.conditional import conditional_draws
from chi_pk.progress import Progress
from chi_pk.results.estimates import Estimates

N_DRAWS = 4000


class FitPosterior(Posterior):
    """θ is the estimate in every draw. A subject is drawn when it is first asked for."""

    def __init__(self, fit: Estimates, individual: Any, seed: int, n_draws: int = N_DRAWS):
        self._fit, self._seed = fit, seed
        self._drawn: dict[int, Array] = {}
        values = np.broadcast_to(fit.theta[:, None, None], (len(fit.theta), 1, n_draws))
        named = zip(fit.likelihood.names, values, strict=True)
        variables = {name: (("chain", "draw"), own) for name, own in named}
        samples = xr.Dataset(variables, {"chain": [0], "draw": np.arange(n_draws)})
        super().__init__(fit.likelihood, samples, individual)

    @classmethod
    def of(cls, fit: Estimates, individual: Any, rng: np.random.Generator) -> "FitPosterior":
        """With a warning if the fit failed."""
        if fit.task.has_failed(fit.estimate):
            warnings.warn(f"The fit did not converge. {fit.message}", ConvergenceWarning, 4)
        return cls(fit, individual, int(rng.integers(2**63)))

    @property
    def ids(self) -> list[Any]:
        return self.fitted.ids

    def with_more_draws(self, n: int) -> Posterior:
        return FitPosterior(self._fit, self.individual, self._seed, n)

    def own(self, positions: Indices) -> Array:
        fitted, n = self.fitted, len(self.theta)
        dims = fitted.flat.hierarchical_dims
        if dims and fitted.is_heterogeneous:
            raise ValueError(
                "A fit cannot draw a known patient who has both heterogeneous parameters and "
                "random effects. Use fit.exposure or fit.table, or a posterior."
            )
        own = np.empty((n, len(positions), len(dims)))
        wanted = Progress(
            positions.tolist() if dims else [], "Drawing", unit="subject", leave=False
        )
        for column, position in enumerate(wanted):
            if position not in self._drawn:
                rng = np.random.default_rng([self._seed, position])
                subject = fitted.select(np.array([position]))
                self._drawn[position] = conditional_draws(subject, self.theta[:1], n, rng)[1]
            own[:, column] = self._drawn[position][:, 0, dims]
        return own
