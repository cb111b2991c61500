"""Bayesian forecasting: a table's subjects, given the levels that were measured in it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.posteriors.drawn_subjects import DrawnSubjects
from chi_pk.prediction.conditional import conditional_draws, shares_of
from chi_pk.prediction.simulation import batches
from chi_pk.prediction.variables import Variables

N_PROPOSALS = 40_000
FEWEST_EFFECTIVE = 100  # or a tenth of the draws, if that is less


class Forecasts(DrawnSubjects):
    """Each subject with new levels has its own resample of the draws, θ included."""

    def __init__(self, subjects: DrawnSubjects, rng: np.random.Generator):
        super().__init__(subjects.posterior, subjects.likelihood, subjects.labels)
        likelihood, theta = self.likelihood, self.posterior.theta
        schedule, is_new = likelihood.subjects.observations.schedule, self._new_levels()
        has_levels = np.isin(np.arange(likelihood.n_ids), schedule.sample_subjects[is_new])
        is_alone = ~self.is_known & bool(likelihood.random_dims and not likelihood.is_heterogeneous)
        thetas = theta if np.ptp(theta, axis=0).any() else theta[:1]
        self._updated: dict[int, tuple[Array, Array]] = {}  # by subject, θ and ψ
        for subject in np.flatnonzero(has_levels & is_alone).tolist():
            own = likelihood.select(np.array([subject]))
            rows, psi = conditional_draws(own, thetas, len(theta), rng)
            self._updated[subject] = thetas[rows], psi[:, 0]
        if (others := has_levels & ~is_alone).any():
            self._reweight(others, is_new, rng)

    def psi(self, draws: slice | Indices, rng: np.random.Generator) -> Array:
        psi = super().psi(draws, rng)
        for subject, (_, own) in self._updated.items():
            psi[:, subject] = own[draws]
        return psi

    def written(self, variables: Variables, draws: slice, psi: Array) -> Array:
        written = super().written(variables, draws, psi)
        for subject, (theta, _) in self._updated.items():
            chosen = np.full((len(psi), 1), subject)
            written[:, [subject]] = variables.psi(theta[draws], psi[:, [subject]], chosen)
        return written

    def _new_levels(self) -> Mask:
        """Which observations the draws have not seen already, in the subject's own data."""
        posterior, fitted = self.posterior, self.posterior.fitted
        levels = _levels(self.likelihood)
        seen = set(_levels(fitted) if fitted.table.has_values and not posterior.is_prior else ())
        if not posterior.is_hierarchical:  # All subjects are one.
            seen = {level[1:] for level in seen}
            return np.array([level[1:] not in seen for level in levels])
        sources = np.full(self.likelihood.n_ids, -1)
        sources[self.is_known] = self.positions
        return np.array([(sources[subject], *level) not in seen for subject, *level in levels])

    @np.errstate(all="ignore")
    def _reweight(self, chosen: Mask, is_new: Mask, rng: np.random.Generator) -> None:
        """The proposals are the draws themselves, each with several of whatever is new in it."""
        finer = self.posterior.with_draws(N_PROPOSALS)
        proposals, n = DrawnSubjects(finer, self.likelihood, self.labels), len(finer.theta)
        likelihoods, places = self.likelihood.subjects, np.flatnonzero(chosen)
        order = likelihoods.pointwise_order
        owners = likelihoods.observations.schedule.sample_subjects[order]
        columns = [np.flatnonzero(is_new[order] & (owners == subject)) for subject in places]
        rows = np.resize(np.arange(n), n * max(N_PROPOSALS // n, 1))
        psi = np.empty((len(rows), len(places), self.likelihood.flat.n_dim))
        log_weights = np.empty(psi.shape[:2])
        for block in batches(len(rows), max(self.size, len(order)), "Forecasting", "draw"):
            drawn = proposals.psi(rows[block], rng)
            scores, psi[block] = likelihoods.pointwise(drawn), drawn[:, places]
            log_weights[block] = np.column_stack([scores[:, own].sum(1) for own in columns])
        for column, subject in enumerate(places.tolist()):
            shares = shares_of(np.fmax(log_weights[:, column], -np.inf))
            if not 1 / np.sum(np.bincount(rows, shares) ** 2) > min(FEWEST_EFFECTIVE, n / 10):
                raise ValueError(
                    f"Too few draws agree with the levels of subject {self.likelihood.ids[subject]}"
                    ". Add these levels to the data, and fit or sample again."
                )
            kept = rng.choice(len(rows), len(self.posterior.theta), p=shares)
            self._updated[subject] = finer.theta[rows[kept]], psi[kept, column]


def given_levels(subjects: DrawnSubjects, rng: np.random.Generator) -> DrawnSubjects:
    """The subjects, updated by any observations in their table."""
    table = subjects.likelihood.table
    if subjects.likelihood.study is subjects.posterior.fitted.study or not table.has_values:
        return subjects
    return Forecasts(subjects, rng) if len(table.observation_rows) else subjects


def _levels(likelihood: Likelihood) -> Iterator[tuple[Any, ...]]:
    """Each observation's subject, output, time and value, to the digits that a file keeps."""
    own = likelihood.subjects.observations
    times, values = (map("{:.9g}".format, a) for a in (own.schedule.sample_times, own.values))
    return zip(own.schedule.sample_subjects, own.schedule.outputs, times, values, strict=True)
