"""A fit in the place of a posterior: its estimates, and its subjects' parameters given them."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from chi_pk.arrays import Array, Indices, whole_number
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.posteriors.drawn_subjects import DrawnSubjects, Posterior
from chi_pk.prediction.conditional import FEWEST_WANTED, conditional_draws, draws_together
from chi_pk.prediction.simulation import batches
from chi_pk.progress import Progress
from chi_pk.results.estimates import Estimates

N_DRAWS, FEWEST_DRAWS = 4000, 200
SHARED_DRAWS = 200_000  # by the subjects of a table, unless the user gives a number
FEW_SUBJECTS = 4  # More are drawn together.


class FitPosterior(Posterior):
    """θ is the estimate in every draw. A subject is drawn when it is first asked for.

    Without ``n_draws``, a table of many subjects gets fewer draws.
    """

    def __init__(self, fit: Estimates, individual: Any, seed: int, n_draws: int | None = None):
        self._fit, self._seed, self._is_counted = fit, seed, n_draws is not None
        n_draws = N_DRAWS if n_draws is None else whole_number(n_draws, "n_draws", 1)
        self._drawn: dict[int, Array] = {}
        values = np.broadcast_to(fit.theta[:, None, None], (len(fit.theta), 1, n_draws))
        named = zip(fit.likelihood.names, values, strict=True)
        variables = {name: (("chain", "draw"), own) for name, own in named}
        samples = xr.Dataset(variables, {"chain": [0], "draw": np.arange(n_draws)})
        super().__init__(fit.likelihood, samples, individual)

    @classmethod
    def of(
        cls, fit: Estimates, individual: Any, rng: np.random.Generator, n_draws: int | None
    ) -> "FitPosterior":
        """With a warning if the fit failed."""
        if fit.task.has_failed(fit.estimate):
            warnings.warn(f"The fit did not converge. {fit.message}", ConvergenceWarning, 4)
        return cls(fit, individual, int(rng.integers(2**63)), n_draws)

    @property
    def ids(self) -> list[Any]:
        return self.fitted.ids

    def with_draws(self, n: int) -> Posterior:
        return FitPosterior(self._fit, self.individual, self._seed, n)

    def subjects(self, events: Any, individual: Any = None, all_new: bool = False) -> DrawnSubjects:
        found = super().subjects(events, individual, all_new)
        n = max(SHARED_DRAWS // found.likelihood.n_ids, FEWEST_DRAWS)
        if self._is_counted or n >= N_DRAWS:
            return found
        return DrawnSubjects(self.with_draws(n), found.likelihood, found.labels)

    def own(self, positions: Indices) -> Array:
        fitted, n = self.fitted, len(self.theta)
        dims = fitted.flat.hierarchical_dims
        if dims and fitted.is_heterogeneous:
            raise ValueError(
                "A fit cannot draw a known patient who has both heterogeneous parameters and "
                "random effects. Use fit.exposure or fit.table, or a posterior."
            )
        if not dims:
            return np.empty((n, len(positions), 0))
        new = np.setdiff1d(positions, list(self._drawn))
        if len(new) > FEW_SUBJECTS and fitted.gaussian:
            rng = np.random.default_rng(self._seed)
            for block in batches(len(new), max(n, FEWEST_WANTED), "Drawing", "subject"):
                psi = draws_together(fitted.select(new[block]), self.theta[0], n, rng)
                drawn = zip(new[block].tolist(), psi[..., dims].swapaxes(0, 1), strict=True)
                self._drawn |= {i: own for i, own in drawn if not np.isnan(own).any()}
        left = [position for position in new.tolist() if position not in self._drawn]
        for position in Progress(left, "Drawing", unit="subject", leave=False):
            rng, subject = (
                np.random.default_rng([self._seed, position]),
                fitted.select(np.array([position])),
            )
            self._drawn[position] = conditional_draws(subject, self.theta[:1], n, rng)[1][
                :, 0, dims
            ]
        return np.stack([self._drawn[position] for position in positions.tolist()], axis=1)
