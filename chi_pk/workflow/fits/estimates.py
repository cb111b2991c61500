"""The numbers of a fit: its likelihood, its estimates and their precision."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from chi_pk.arrays import Seed, whole_number
from chi_pk.estimation.result import Estimate
from chi_pk.workflow.fits import fitting

if TYPE_CHECKING:
    import pandas as pd

    from chi_pk.workflow.fits.precision import Precision
    from chi_pk.workflow.fits.subjects import Individuals
    from chi_pk.workflow.problem import ProblemModellingController


class Estimates:
    """An estimate in the terms of its problem, by name."""

    def __init__(self, task: fitting.Task, estimate: Estimate):
        self._task, self._estimate = task, estimate
        self._binding, self._model, self._theta = task.binding, task.model, estimate.theta

    @property
    def method(self) -> str:
        """The method's name."""
        return self._task.settings.method

    @property
    def problem(self) -> "ProblemModellingController":
        """A copy of the problem that was fitted."""
        return self._task.problem._snapshot()

    @property
    def converged(self) -> bool:
        """Whether an optimum was reached. One on a boundary counts."""
        return bool(self._estimate.converged)

    @property
    def message(self) -> str:
        """Why the search stopped, and the parameters on a boundary or not identified."""
        return " ".join([self._estimate.message, *self._precision.notes])

    @property
    def n_observations(self) -> int:
        """The number of observations that were fitted."""
        return int(self._model.subjects.counts.sum())

    @property
    def n_parameters(self) -> int:
        """The number of estimated parameters. For ``two_stage``, those of all subjects."""
        if self.method != "two_stage":
            return len(self._theta)
        n_fitted = np.count_nonzero(self._model.subjects.counts)
        return int(n_fitted) * len(self._binding.quantities.adjustable)

    @property
    def log_likelihood(self) -> float:
        """The marginal log-likelihood, with all constants and without any prior."""
        return -0.5 * self._estimate.objective

    @property
    def ofv(self) -> float:
        """-2 log L without n·ln 2π for the n uncensored continuous observations, as in NONMEM."""
        return self._estimate.objective - self._task.ofv_offset

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self._estimate.objective + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which counts observations."""
        return self._estimate.objective + math.log(self.n_observations) * self.n_parameters

    @property
    def estimates(self) -> "pd.Series":
        """The free parameters, by population-level name."""
        import pandas as pd

        return pd.Series(self._theta, self._binding.names, name="estimate", copy=True)

    @property
    def typical_values(self) -> "pd.Series":
        """By individual-level name: the value with no random effect, and with covariates of 0."""
        return self._individuals.typical_values()

    @property
    def omega(self) -> "pd.DataFrame":
        """The covariance between subjects, on each parameter's own scale, such as the log."""
        import pandas as pd

        quantities = self._binding.quantities
        names = [quantities.dims[dim] for dim in quantities.varying]
        return pd.DataFrame(quantities.omega(self._theta), names, names)

    @property
    def etas(self) -> "pd.DataFrame":
        """Each subject's random effects, on the scale of ``omega``."""
        return self._individuals.etas()

    @property
    def individual_parameters(self) -> "pd.DataFrame":
        """Each subject's parameters, without the deviations of its occasions."""
        return self._individuals.parameters()

    @property
    def occasion_effects(self) -> "pd.DataFrame":
        """The deviation κ of each parameter that varies between occasions, by ID and occasion."""
        return self._individuals.occasion_effects()

    @property
    def shrinkage(self) -> "pd.Series":
        """In per cent: 1 − SD(η) / ω, over the subjects that have observations."""
        return self._individuals.shrinkage()

    @property
    def iterations(self) -> "pd.DataFrame":
        """The iteration table: ``ofv`` (less twice any log-prior), ``gradient`` and the θ."""
        import pandas as pd

        offset = self._task.ofv_offset
        rows = [
            [row.objective - offset, row.gradient, *row.theta] for row in self._estimate.history
        ]
        table = pd.DataFrame(rows, columns=["ofv", "gradient", *self._binding.names], dtype=float)
        return table.rename_axis("iteration")

    @property
    def network_restarts(self) -> "pd.DataFrame":
        """Where each restart of the networks ended, best first: ``ofv`` with the penalty, and θ.

        With random effects, those that were dropped on the way have no ``ofv``.
        """
        import pandas as pd

        if (ends := self._estimate.restarts) is None:
            raise ValueError("This fit drew no networks' weights, so it has no restarts.")
        table = pd.DataFrame(ends[:, :-1], columns=self._binding.names, copy=True)
        table.insert(0, "ofv", ends[:, -1] - self._task.ofv_offset)
        return table.rename_axis("restart")

    def infer(
        self, method: str = "sandwich", level: float = 0.95, n: int = 1000, seed: Seed = None
    ) -> "pd.DataFrame":
        """``estimate``, ``se``, ``rse`` (per cent), ``lower`` and ``upper`` of each free parameter.

        ``method`` is ``"sandwich"``, ``"hessian"`` or ``"sir"``, which resamples ``n`` draws. A
        parameter that is on a boundary, or that the data cannot identify, has NaN.
        """
        return self._precision.table(method, level, whole_number(n, "n", 20), seed)

    def _uncertainty_source(self, method: str) -> str:
        """What ``infer(method)`` really uses for this kind of fit."""
        if self.method == "two_stage":
            return "jackknife"
        if self._model.weights:
            return "expected information"
        return "Hessian" if method == "sandwich" and self._model.prior else method

    def covariance(self, method: str = "sandwich") -> "pd.DataFrame":
        """The covariance of the estimates that ``infer`` lists."""
        return self._precision.covariance(method)

    def correlation(self, method: str = "sandwich") -> "pd.DataFrame":
        """The correlations of the estimates that ``infer`` lists."""
        covariance = self.covariance(method)
        se = np.sqrt(np.diag(covariance))
        return covariance / np.outer(se, se)

    def condition_number(self, method: str = "sandwich") -> float:
        """The ratio of the largest to the smallest eigenvalue of ``correlation``."""
        if self._precision.unidentified.any():
            return math.inf
        matrix = self.correlation(method).dropna(how="all").dropna(axis=1, how="all")
        return float(np.linalg.cond(matrix)) if len(matrix) else math.nan

    def profile(
        self, names: str | Iterable[str] | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """Profile-likelihood intervals: ``estimate``, ``lower`` and ``upper``, by default of all.

        Names are those of ``infer`` or of ``estimates``. A covariance is profiled as a correlation.
        """
        return self._precision.profile([names] if isinstance(names, str) else names, level)

    @cached_property
    def _individuals(self) -> "Individuals":
        from chi_pk.workflow.fits.subjects import Individuals

        return Individuals.of(self._task, self._estimate)

    @cached_property
    def _precision(self) -> "Precision":
        from chi_pk.workflow.fits.precision import Precision

        return Precision(self._task, self._estimate)
