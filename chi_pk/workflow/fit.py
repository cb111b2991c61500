"""The result of ``problem.fit``."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from chi_pk.arrays import Seed, whole_number
from chi_pk.estimation.result import Estimate
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.workflow.fits import fitting
from chi_pk.workflow.fits.estimates import Estimates

if TYPE_CHECKING:
    import pandas as pd

    from chi_pk.workflow.fits.learned import LearnedFunction
    from chi_pk.workflow.fits.vpc import VPC
    from chi_pk.workflow.jobs.runner import Checkpoint
    from chi_pk.workflow.problem import ProblemModellingController
    from chi_pk.workflow.studies.multistart import Restarts
    from chi_pk.workflow.studies.stepwise import CovariateSearch


class Fit(Estimates):
    """Estimates, and all that follows from them. Everything is computed when it is asked for.

    A fit has its own copy of the problem, so later changes to that leave it as it is.
    """

    @classmethod
    def _run(
        cls,
        problem: "ProblemModellingController",
        settings: fitting.Settings,
        initial: Any,
        omega: Any,
        bounds: Any,
        display: bool | None,
    ) -> "Fit":
        task, start = fitting.prepared(problem, settings, initial, omega, bounds)
        estimate = replace(task.run(start.copy(), display), start=start)
        if settings.method == "two_stage" and task.binding.population is None:
            task, estimate = fitting.with_sample_statistics(task, estimate)
        if task.has_failed(estimate):
            warnings.warn(f"The fit did not converge. {estimate.message}", ConvergenceWarning, 3)
        elif estimate.restraint:
            warnings.warn(f"The approximation fails. {estimate.message}", ConvergenceWarning, 3)
        return cls(task, estimate)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._task.problem, self._task.settings, self._estimate)

    def learned(
        self,
        network: str | None = None,
        along: int | str = 0,
        output: int = 0,
        *,
        band: str = "laplace",
        level: float = 0.95,
    ) -> "LearnedFunction":
        """A network as a function, with a ``table``, a ``figure`` and ranked classical ``forms``.

        :param along: The input that varies, by its position or its text in the equations.
        :param band: ``"laplace"``, or ``"restarts"`` for the range of those that fit well.
        """
        from chi_pk.workflow.fits.learned import LearnedFunction

        return LearnedFunction(self, network, along, output, band, level)

    def predict(self, events: Any = None, *, grid: Any = None) -> "pd.DataFrame":
        """``ID TIME DVID PRED IPRED`` for each ``EVID`` 0 record, by default of the fitted data.

        In a new table, a subject with observations gets its MAP forecast from those. One without
        keeps its fitted random effects if its ID was in the fit, and is otherwise typical. A
        ``Regimen``, or a table without ``ID``, is a new subject.

        :param grid: Predict every output at other times, under the table's doses and covariates:
            at a list of times, or at a number of even ones for each subject, with more after
            each dose and wherever a curve bends.
        """
        individuals = self._individuals if events is None else self._individuals.forecast(events)
        return individuals.predictions() if grid is None else individuals.curves(grid)

    def inspect(
        self, n: int = 1000, seed: Seed = 0, columns: str | Iterable[str] | bool = ()
    ) -> "pd.DataFrame":
        """``ID TIME TAD DVID DV PRED IPRED RES WRES IWRES CWRES NPDE`` for each observation used.

        A residual is NaN where it has no meaning: censored and discrete values have an ``NPDE``
        but no weighted residuals, and events have neither. ``CENS`` follows if any is censored.

        :param n: The number of simulations behind ``NPDE``.
        :param columns: Further columns of the data to add, or ``True`` for all.
        """
        from chi_pk.workflow.fits.tables import Observed

        n, rng = whole_number(n, "n", 20), np.random.default_rng(seed)
        return Observed(self._individuals).residuals(n, rng, columns)

    def vpc(
        self,
        n: int = 500,
        x: str = "TIME",
        bins: Any = "auto",
        stratify: str | Iterable[str] | None = None,
        prediction_corrected: bool | str = False,
        seed: Seed = None,
        *,
        quantiles: Iterable[float] = (0.05, 0.5, 0.95),
        level: float = 0.95,
        lloq: Any = None,
        log_y: bool = False,
        units: dict[str, str] | None = None,
    ) -> "VPC":
        """A visual predictive check against ``n`` replicates, with a ``table`` and a ``figure``.

        Continuous outputs are compared by quantiles and by their share beyond a limit of
        quantification, discrete ones by proportions, and events by Kaplan-Meier curves.

        :param x: ``"TIME"``, ``"TAD"``, ``"PRED"`` or any column of numbers.
        :param bins: ``"auto"``, a number of bins with equal counts, or the edges.
        :param stratify: Columns whose values each get their own panels.
        :param prediction_corrected: Scale each value to its bin's median ``PRED``, or with
            ``"additive"`` shift it there.
        :param level: That of the simulated bands.
        :param lloq: The lower limit of quantification: a number or a column, or a dict of them by
            output. By default it is the column ``LLOQ``, or else read from the censored values.
        :param units: For the figure's axes, by output or ``"TIME"``.
        """
        from chi_pk.analysis.bins import checked_bins
        from chi_pk.workflow.fits.tables import Observed
        from chi_pk.workflow.fits.vpc import Check

        n, rng = whole_number(n, "n", 2), np.random.default_rng(seed)
        observed, bins = Observed(self._individuals), checked_bins(bins)
        levels = np.unique(np.asarray(quantiles, dtype=float))
        check = Check(
            observed, n, x, bins, stratify, prediction_corrected, rng, levels, level, lloq
        )
        return check.run(log_y, units)

    def simulate(
        self,
        n: int = 1,
        events: Any = None,
        seed: Seed = None,
        *,
        uncertainty: bool | str = False,
        n_subjects: int | None = None,
        client: Any = None,
        checkpoint: "Checkpoint" = True,
    ) -> "pd.DataFrame":
        """``REPLICATE ID TIME DVID DV``: ``n`` replicates of a table, each with new subjects.

        :param uncertainty: ``True``, or a method of ``infer``, draws each replicate's population
            parameters from their uncertainty.
        :param n_subjects: Each replicate draws this many of the table's subjects with replacement,
            for their doses, times and covariates. ``SOURCE`` then says which.
        :param client: With ``checkpoint``, as in ``bootstrap``, for over a million values.
        """
        from chi_pk.workflow.studies.large_simulation import simulate

        n, rng = whole_number(n, "n", 1), np.random.default_rng(seed)
        if uncertainty:
            thetas = self._precision.draws(
                "sandwich" if uncertainty is True else uncertainty, n, rng
            )
        else:
            thetas = np.broadcast_to(self._theta, (n, len(self._theta)))
        binding = self._binding if events is None else self._task.problem._binding(events)
        return simulate(
            self._task.problem,
            binding,
            thetas,
            rng,
            seed is not None,
            n_subjects,
            client,
            checkpoint,
        )

    def bootstrap(
        self,
        n: int,
        seed: Seed = None,
        client: Any = None,
        *,
        stratify: str | Iterable[str] | None = None,
        checkpoint: "Checkpoint" = True,
    ) -> "pd.DataFrame":
        """Refit ``n`` resamples of the subjects: the rows of ``infer``, ``ofv`` and ``converged``.

        A replicate that fails has NaN, and its reason in ``message``.

        :param client: A Dask client. The default is this machine's cores, with the same numbers.
        :param stratify: Columns within whose values the subjects are resampled.
        :param checkpoint: A folder that keeps finished jobs. By default the cache keeps them until
            the study ends, so that the same call resumes it. ``False`` keeps none.
        """
        from chi_pk.workflow.studies.bootstrap import bootstrap

        return bootstrap(self, n, seed, client, stratify, checkpoint)

    def multistart(
        self,
        n: int = 10,
        seed: Seed = None,
        client: Any = None,
        *,
        factor: float = 3.0,
        checkpoint: "Checkpoint" = True,
    ) -> "Restarts":
        """Fit from ``n`` starts within a ``factor`` of the estimates: ``.table`` and ``.best``."""
        from chi_pk.workflow.studies.multistart import multistart

        return multistart(self, n, factor, seed, client, checkpoint)

    def search_covariates(
        self,
        effects: Any,
        forward: float = 0.05,
        backward: float | None = 0.01,
        *,
        client: Any = None,
        checkpoint: "Checkpoint" = True,
    ) -> "CovariateSearch":
        """Add effects while one has p below ``forward``, then remove those above ``backward``.

        ``effects`` is as in ``{"CL": {"WT": ["power", "linear"], "SEX": "categorical"}}``; the
        fourth form is ``"exponential"``. The result has ``.table``, ``.effects`` and ``.fit``.
        """
        from chi_pk.workflow.studies.stepwise import search

        return search(self, effects, forward, backward, client, checkpoint)

    def covariate_effects(
        self, method: str | None = "sandwich", n: int = 1000, seed: Seed = 0
    ) -> "pd.DataFrame":
        """How each covariate alone changes a typical subject's parameters, as ratios.

        The columns are ``parameter covariate value reference ratio lower upper``. The 95%
        intervals come from ``n`` draws by a ``method`` of ``infer``; ``None`` gives none.
        """
        from chi_pk.workflow.fits.covariate_ratios import covariate_ratios

        draws, rng = np.empty((0, len(self._theta))), np.random.default_rng(seed)
        if method is not None:
            draws = self._precision.draws(method, whole_number(n, "n", 20), rng)
        return covariate_ratios(self._binding, self._theta, draws)

    def plot(self, kind: str, *, units: Mapping[str, str] | None = None, **options: Any) -> Any:
        """A Plotly figure. ``units`` are by output or ``"TIME"``, and the rest go to the figure.

        ``kind`` is ``"data"``, ``"predictions"``, ``"residuals"``, ``"qq"``, ``"subjects"``,
        ``"etas"``, ``"eta_qq"``, ``"covariates"``, ``"forest"``, ``"convergence"``, ``"diagram"``
        or ``"vpc"``.
        """
        from chi_pk.workflow.reports.fit_figures import plot

        return plot(self, kind, units, options)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        units: Mapping[str, str] | None = None,
        vpc: Any = True,
        sections: Iterable[Any] = (),
        seed: int = 0,
    ) -> None:
        """Write one HTML page, which needs no network, with the estimates and all figures.

        :param units: By output or ``"TIME"``, if not those that the model states.
        :param vpc: ``False`` for none, or a result of ``vpc`` in place of the default one.
        :param sections: Your own ``plots.Section`` objects, which follow the estimates.
        :param seed: For the page's own simulations.
        """
        from chi_pk.workflow.reports.fit_report import fit_report

        fit_report(self, path, title, units, vpc, sections, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its model and data, to a netCDF file that ``chi_pk.load`` reads."""
        from chi_pk.workflow.storage.netcdf import save

        save(self, path)

    def __repr__(self) -> str:
        from chi_pk.workflow.reports.fit_summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from chi_pk.workflow.reports.fit_summary import as_html

        return as_html(self)


def _rebuilt(
    problem: "ProblemModellingController", settings: fitting.Settings, estimate: Estimate
) -> Fit:
    return Fit(fitting.Task.of(problem, settings), estimate)
