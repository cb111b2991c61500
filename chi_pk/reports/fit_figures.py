"""A fit's figures by name."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from chi_pk import plots
from chi_pk.arrays import Indices
from chi_pk.data.subjects import id_text
from chi_pk.exceptions import SimulationError
from chi_pk.names import name_list, suggestion
from chi_pk.plots.effects import effect_title
from chi_pk.plots.style import Figure
from chi_pk.prediction.grids import Sketch
from chi_pk.results.result import Result
from chi_pk.results.study_tables import GRID, StudyTables
from chi_pk.results.weight_names import weight_names

KINDS = (
    *("data", "predictions", "residuals", "qq", "subjects", "etas", "eta_qq", "covariates"),
    *("forest", "convergence", "diagram", "vpc"),
)


def plot(
    fit: Result, kind: str, units: Mapping[str, str] | None, options: dict[str, Any]
) -> Figure:
    """The result of ``Fit.plot``."""
    if kind not in KINDS:
        hint = suggestion(kind, KINDS)
        raise ValueError(f"{kind!r} is no figure. Choose among {', '.join(KINDS)}.{hint}")
    return getattr(FitFigures(fit, StudyTables(fit.likelihood, units)), kind)(**options)


class FitFigures:
    """Each of ``KINDS`` is a method, and they share the tables that are costly."""

    def __init__(self, fit: Result, tables: StudyTables, seed: int = 0):
        self._fit, self._tables, self._seed = fit, tables, seed

    def data(self, x: str = "TIME") -> Figure:
        title = self._tables.time_title.replace("Time", "Time after dose" if x == "TAD" else "Time")
        if x not in ("TIME", "TAD"):
            raise ValueError(f"x is 'TIME' or 'TAD', not {x!r}.")
        return plots.data_figure(self._tables.observations, x, title)

    def predictions(self, log: bool | None = None) -> Figure:
        self._tables.title_of(None)  # It refuses data that no prediction can be set against.
        table = self._tables.titled(self._fit.inspect(n=20))  # NPDE is not drawn.
        return plots.prediction_figure(table[table["DVID"].isin(self._tables.comparable)], log)

    def residuals(self, pairs: Any = None) -> Figure:
        return plots.residual_figure(self.inspected, pairs, self._tables.time_title)

    def qq(self, columns: Any = ("CWRES", "NPDE", "IWRES")) -> Figure:
        return plots.qq_figure(self.inspected, columns)

    def subjects(
        self,
        ids: Any = None,
        output: str | None = None,
        others: Mapping[str, Result] | None = None,
        log: bool | None = None,
    ) -> Figure:
        tables, fit = self._tables, self._fit
        title = tables.title_of(output)
        name = tables.outputs[tables.titles.index(title)]
        if ids is None:
            counts = np.maximum(fit.likelihood.subjects.counts, 1)
            scores = fit.estimate.by_subject
            # Naive averaging scores the mean curves, and not the subjects.
            has_scores = not fit.task.settings.method.averages
            chosen, note = tables.some_subjects(title, scores / counts if has_scores else None)
        else:
            chosen, note = tables.positions(ids), ""
        labels = [id_text(fit.likelihood.ids[i]) for i in chosen]
        if others is not None and not isinstance(others, Mapping):
            raise ValueError('Give the other fits by name, as in others={"base": base_fit}.')
        overlays = {}
        for key, other in (others or {}).items():
            own = StudyTables(other.likelihood)
            curves = subject_curves(other, own, GRID, own.positions(labels))
            overlays[key] = curves[curves["DVID"] == own.title_of(name)]
        curves, lack = self.curves(GRID, chosen)
        curves, note = curves[curves["DVID"] == title], f"{note} {lack}".strip()
        return tables.subject_figure(title, chosen, curves, others=overlays, log=log, note=note)

    def curves(self, grid: int | Sketch, subjects: Indices) -> tuple[pd.DataFrame, str]:
        """Some subjects' curves, with those of the start, or else why there are none."""
        try:
            return subject_curves(self._fit, self._tables, grid, subjects, with_start=True), ""
        except SimulationError as error:
            curves = subject_curves(self._fit, self._tables, grid, subjects)
            return curves, f"There is no initial curve: {error}"

    def etas(self) -> Figure:
        return plots.eta_figure(self.effects)

    def eta_qq(self) -> Figure:
        omega = self._fit.omega
        standard = {
            f"{effect_title(n)} / ω": own / np.sqrt(omega.loc[n, n])
            for n, own in self.effects.items()
            if n in omega
        }
        if not standard:
            raise ValueError("There are no normal random effects to draw.")
        return plots.qq_figure(pd.DataFrame(standard).reset_index(), list(standard))

    def covariates(self, names: Any = None) -> Figure:
        covariates = self._tables.covariates
        if names is not None:
            names = [str(name).upper() for name in name_list(names)]
            for name in set(names) - set(covariates):
                self._fit.likelihood.table.cells.refuse_dropped(name)
                raise ValueError(f"{name!r} is none of the covariates, {list(covariates)}.")
            covariates = covariates[names]
        if covariates.empty:
            raise ValueError("The data have no covariate that differs between subjects.")
        return plots.eta_covariate_figure(
            self.effects, covariates.rename(columns=self._tables.with_unit)
        )

    def forest(self, method: Any = "sandwich", **choices: Any) -> Figure:
        effects = self._fit.covariate_effects(method, **{"seed": self._seed, **choices})
        if effects.empty:
            raise ValueError("No covariate moves a typical value in this model.")
        return plots.forest_figure(effects, self._tables.units)

    def convergence(self) -> Figure:
        if len(self.iterations) < 2:
            raise ValueError("This fit has no iterations to draw.")
        return plots.convergence_figure(self.iterations)

    def diagram(self) -> Figure:
        return plots.diagram_figure(self._fit.likelihood.model, self._tables.dosed_states)

    def vpc(self, **options: Any) -> Figure:
        return self._tables.with_units(self._fit.vpc(**{"seed": self._seed, **options}).figure)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The η that vary, of the subjects with observations."""
        etas = self._fit.etas[self._fit.likelihood.subjects.counts > 0]
        # Under a variance of zero, what is left of an effect is the search's noise.
        is_gone = self._fit.shrinkage.reindex(etas.columns) > 99.9
        return etas.loc[:, (etas.std() > 1e-8) & ~is_gone]

    @cached_property
    def iterations(self) -> pd.DataFrame:
        """The iteration table, under the names of the estimates and without networks' weights."""
        quantities, table = self._fit.likelihood.quantities, self._fit.iterations.iloc[:, :2]
        weights = weight_names(self._fit.likelihood.model)
        shown = [i for i in quantities.order if quantities.public[i] not in weights]
        thetas = np.reshape(
            [row.theta for row in self._fit.estimate.history], (len(table), len(quantities.labels))
        )
        values = pd.DataFrame(quantities.of(thetas), table.index, quantities.labels).iloc[:, shown]
        values = values.rename(columns=quantities.title)
        return pd.concat([table.set_axis(["OFV", "Gradient"], axis=1), values], axis=1)

    @cached_property
    def inspected(self) -> pd.DataFrame:
        """The table of residuals, with all the data's columns."""
        return self._tables.titled(self._fit.inspect(seed=self._seed, columns=True))


def subject_curves(
    fit: Result,
    tables: StudyTables,
    grid: int | Sketch,
    subjects: Indices,
    with_start: bool = False,
) -> pd.DataFrame:
    """Those of every output. There is no ``IPRED`` where nothing tells it from ``PRED``."""
    start, more = fit.estimate.start, {}
    # Networks have many starts, and then NaN stands for their weights.
    if with_start and start is not None and np.abs(start - fit.theta).sum() > 0:
        more["INITIAL"] = replace(fit.individuals, theta=start).typical
    curves = tables.titled(fit.individuals.curves(grid, subjects, **more))
    is_typical = np.array_equal(fit.individuals.typical, fit.individuals.psi)
    return curves.drop(columns="IPRED") if is_typical else curves
