"""Visual predictive checks of a fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from chi_pk.analysis import vpc
from chi_pk.analysis.bins import bin_of, checked_bins, edges_of
from chi_pk.analysis.grids import Periods
from chi_pk.analysis.simulation import Trial
from chi_pk.analysis.survival import FollowUp
from chi_pk.arrays import Array, Indices
from chi_pk.data.cells import key_of
from chi_pk.data.measurements import LIMIT_COLUMNS
from chi_pk.data.schedule import SAMPLE
from chi_pk.densities.channels import describe
from chi_pk.models.error import TimeToEventErrorModel
from chi_pk.workflow.fit_tables import Observed, names_in

if TYPE_CHECKING:
    from chi_pk.plots.style import Figure

MAX_STRATA = 36
_BANDS = ["observed", "lower", "median", "upper"]


@dataclass(frozen=True, eq=False, repr=False)
class VPC:
    """The result of ``Fit.vpc``. A table is empty if no output is of its kind.

    Attributes:
        quantiles: A row for each bin and ``quantile`` of the continuous outputs.
        proportions: A row for each bin and ``category``: of a discrete output, or beyond a limit.
        survival: A row for each time of the Kaplan-Meier curves.
        points: The continuous observations as they are drawn, after any prediction correction.
    """

    quantiles: pd.DataFrame
    proportions: pd.DataFrame
    survival: pd.DataFrame
    points: pd.DataFrame
    _look: dict[str, Any]

    @property
    def table(self) -> pd.DataFrame:
        """The first of ``quantiles``, ``proportions`` and ``survival`` that has rows."""
        return next(t for t in (self.quantiles, self.proportions, self.survival) if len(t))

    @cached_property
    def figure(self) -> "Figure":
        """A panel for each output, stratum and kind of statistic."""
        from chi_pk.plots.vpc import Look, vpc_figure

        tables = self.quantiles, self.proportions, self.survival, self.points
        return vpc_figure(*tables, Look(**self._look))

    def __repr__(self) -> str:
        return f"VPC of {self._look['n']} replicates\n{self.table}"


class Panel(NamedTuple):
    """The observations of one output in one stratum."""

    output: int
    keys: dict[str, Any]  # its DVID and stratum, as the tables give them
    columns: Indices


class Check:
    """Builds a ``VPC`` from the arguments of ``Fit.vpc``."""

    def __init__(self, observed: Observed, n: int, level: float, rng: np.random.Generator):
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        self._observed, self._level, self._rng = observed, level, rng
        self._observations, self._submodels = observed.observations, observed.binding.submodels
        theta = observed.individuals.theta
        self._thetas = np.broadcast_to(theta, (n, len(theta)))

    def run(
        self, x: str, bins: Any, stratify: Any, corrected: Any, levels: Any, lloq: Any, log_y: bool
    ) -> VPC:
        """Simulate, and compare."""
        bins, levels = checked_bins(bins), np.unique(np.asarray(levels, dtype=float))
        if not (len(levels) and levels[0] >= 0 and levels[-1] <= 1):
            raise ValueError(f"quantiles must lie between 0 and 1, not {levels.tolist()}.")
        if corrected not in (False, True, "additive"):
            raise ValueError(
                f'prediction_corrected is True, False or "additive": not {corrected!r}'
            )
        strata = list(dict.fromkeys(n for n in names_in(stratify) if key_of(n) != "DVID"))
        models, panels = self._submodels.error_models, self._panels(strata)
        events = [p for p in panels if isinstance(models[p.output], TimeToEventErrorModel)]
        binned = [p for p in panels if not isinstance(models[p.output], TimeToEventErrorModel)]
        quantiles = proportions = points = survival = pd.DataFrame()
        left_out = 0
        if binned:
            axis, limits = self._numbers(x), self._given_limits(lloq)
            cells = [
                cell
                for panel in binned
                for cell in self._cells(panel, axis, bins, levels, corrected, limits)
            ]
            if not cells:
                raise ValueError(f"No observation has a value of {x} within the bins.")
            quantiles, proportions = self._compared(cells)
            points = self._points(cells, axis)
            left_out = sum(len(p.columns) for p in binned) - sum(keys["n"] for keys, _ in cells)
        if events:
            survival = pd.concat(map(self._survival, events), ignore_index=True)
        labels = self._observed.trial.samples.labels
        look = {"x": x, "strata": strata, "n": len(self._thetas), "level": self._level}
        look |= {"outputs": dict(zip(labels, self._submodels.outputs, strict=True))}
        look |= {"corrected": bool(corrected), "log_y": log_y, "left_out": left_out}
        return VPC(quantiles, proportions, survival, points, look)

    def _panels(self, strata: Sequence[str]) -> list[Panel]:
        schedule, _, labels = self._observed.trial.samples
        keys = {"DVID": schedule.outputs}
        keys |= {name: self._observed.column(name).array for name in strata}
        groups = pd.DataFrame(keys).groupby(list(keys), dropna=False, observed=True)
        if groups.ngroups > MAX_STRATA * len(labels):
            raise ValueError(
                f"{', '.join(strata)} would give {groups.ngroups} panels, and the limit is "
                f"{MAX_STRATA} for each output. Add a column that groups the values, such as "
                "by pandas.qcut, and stratify by that."
            )
        panels = []
        for (output, *values), part in groups:
            own = {"DVID": labels[output], **dict(zip(strata, values, strict=True))}
            panels.append(Panel(output, own, part.index.to_numpy()))
        return panels

    def _numbers(self, name: str) -> Array:
        if key_of(name) == "PRED":
            return self._observed.predictions[0]
        try:
            values = self._observed.column(name).to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError):
            self._observed.column(name)  # It raises if there is no such column.
            raise ValueError(f"The column {name} must hold numbers. Stratify by text.") from None
        return np.where(np.isfinite(values), values, np.nan)

    def _given_limits(self, lloq: Any) -> Array:
        """Each observation's lower limit of quantification, or NaN."""
        schedule, _, labels = self._observed.trial.samples
        names, limits = self._submodels.outputs, np.full(schedule.n_samples, np.nan)
        if lloq is None:
            for name in LIMIT_COLUMNS:
                if name in self._observed.frame:  # Unfilled: a gap may be another output's row.
                    given = self._observed.frame[name].iloc[self._observed.rows]
                    return pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
            return limits
        if not isinstance(lloq, Mapping):
            if len(names) > 1:
                raise ValueError(f"Give lloq by output, as in {{{names[0]!r}: {lloq!r}}}.")
            lloq = {names[0]: lloq}
        for name, limit in lloq.items():
            if name not in (*names, *labels):
                raise ValueError(f"lloq names {name!r}, but the outputs are {names}.")
            own = schedule.outputs == [*names, *labels].index(name) % len(names)
            limits[own] = self._numbers(limit)[own] if isinstance(limit, str) else limit
        return limits

    def _cells(
        self, panel: Panel, axis: Array, bins: Any, levels: Array, corrected: Any, given: Array
    ) -> Iterator[tuple[dict[str, Any], vpc.Cell]]:
        observations, model = self._observations, self._submodels.error_models[panel.output]
        columns = panel.columns[~np.isnan(axis[panel.columns])]
        if not len(columns):
            return
        x, whole = axis[columns], observations.schedule.outputs == panel.output
        edges = edges_of(x, bins, len(np.unique(observations.schedule.sample_subjects[columns])))
        is_continuous, classes = getattr(model, "continuous", True), []
        if not is_continuous:
            classes = vpc.categories_of(
                observations.values[whole], getattr(model, "_largest", np.inf)
            )
        elif corrected:
            pred = self._observed.predictions[0]
            # A ratio of predictions means nothing on a scale that crosses 0.
            crosses = min(-pred[whole].min(), pred[whole].max()) > 1e-6 * np.abs(pred[whole]).max()
        below = vpc.limit_of(observations, columns, 1, given[columns])
        above = vpc.limit_of(observations, columns, -1, np.full(len(columns), np.nan))
        found = bin_of(x, edges)
        for index in np.unique(found[found >= 0]):
            own, categories = found == index, list(classes)
            if is_continuous and not np.isnan(below).all():
                categories.append(
                    vpc.Category(vpc.BELOW, -np.inf, np.nextafter(below[own], -np.inf))
                )
            if is_continuous and not np.isnan(above).all():
                categories.append(vpc.Category(vpc.ABOVE, np.nextafter(above[own], np.inf), np.inf))
            change: Any = ()
            if is_continuous and corrected:
                change = vpc.correction(pred[columns[own]], crosses or corrected == "additive")
            keys = {**panel.keys, "bin": index, "x": np.median(x[own]), "n": own.sum()}
            keys |= {"start": edges[index], "end": edges[index + 1]}
            keys |= {"lloq": np.fmax.reduce(below[own])} if is_continuous else {}
            yield (
                keys,
                vpc.Cell(columns[own], levels[: len(levels) * is_continuous], categories, *change),
            )

    def _compared(self, cells: list[tuple[dict[str, Any], vpc.Cell]]) -> list[pd.DataFrame]:
        known, plain = vpc.Known.of(self._observations), [cell for _, cell in cells]
        values = {"observed": np.concatenate([cell.observed(known) for cell in plain])}
        blocks = self._blocks(np.concatenate([cell.columns for cell in plain]))
        values |= vpc.bands(vpc.simulated(plain, blocks), self._level)
        numbers = zip(*values.values(), strict=True)
        rows: dict[str, list[dict[str, Any]]] = {"quantile": [], "category": []}
        for keys, cell in cells:
            names = [("quantile", level) for level in cell.levels]
            for kind, name in names + [("category", each.label) for each in cell.categories]:
                own = dict(zip(_BANDS, next(numbers), strict=True))
                rows[kind].append({"bin": keys["bin"], kind: name, **own, **keys})
        tables = [pd.DataFrame(part) for part in rows.values()]
        return [
            t.drop(columns="lloq") if "lloq" in t and t["lloq"].isna().all() else t for t in tables
        ]

    def _blocks(self, used: Indices) -> Iterator[Array]:
        for block in self._observed.trial.blocks(self._thetas, self._rng):
            if not (valid := np.isfinite(block).all(axis=0)[used]).all():
                where = describe(self._submodels, self._observations, used[valid.argmin()])
                raise ValueError(
                    f"{where} cannot be simulated: for some new subjects the output is outside the "
                    "range of its error model. Keep it in range in the equations, as expit does."
                )
            yield block

    def _points(self, cells: list[tuple[dict[str, Any], vpc.Cell]], axis: Array) -> pd.DataFrame:
        cells = [(keys, cell) for keys, cell in cells if len(cell.levels)]
        if not cells:
            return pd.DataFrame()
        y, columns = self._observations.values, np.concatenate([c.columns for _, c in cells])
        keys = pd.DataFrame([keys for keys, _ in cells])
        points = keys.loc[:, :"bin"].take(np.repeat(keys.index, keys["n"])).reset_index(drop=True)
        return points.assign(
            x=axis[columns],
            y=np.concatenate([y[cell.columns] * cell.scale + cell.shift for _, cell in cells]),
            censored=self._observations.censoring[columns] != 0,
        )

    def _survival(self, panel: Panel) -> pd.DataFrame:
        trial, model = self._observed.trial, self._submodels.error_models[panel.output]
        assert isinstance(model, TimeToEventErrorModel)
        schedule = trial.samples.schedule
        periods = Periods(schedule)
        # A time at risk belongs, whole, to the stratum of its first observation.
        own = np.flatnonzero(schedule.outputs == panel.output)
        _, firsts, of = np.unique(periods.of_record[schedule.evid == SAMPLE][own], True, True)
        columns = own[np.isin(own[firsts], panel.columns)[of]]
        if not len(columns):
            return pd.DataFrame()
        follow_up = FollowUp(self._observations, periods, columns, model.repeated, self._rng)
        dense = periods.sampled_at(follow_up.points, np.array([panel.output]))
        own_regimen = self._observed.binding.study.own_regimen
        trial = Trial(
            trial.submodels, trial.flat, trial.samples._replace(schedule=dense), own_regimen
        )
        blocks = trial.output_blocks(self._thetas, self._rng)
        curves = np.vstack([follow_up.curves(hazards, self._rng) for _, hazards in blocks])
        table = {"time": follow_up.grid, "observed": follow_up.observed}
        table |= vpc.bands(curves, self._level)
        return pd.DataFrame({**table, **panel.keys, "at_risk": follow_up.at_risk})
