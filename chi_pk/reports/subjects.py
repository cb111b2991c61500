"""The part of a report in which any subject can be found, and the worst fits are named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Array, Indices
from chi_pk.data.subjects import id_text
from chi_pk.plots.page import Part, Section
from chi_pk.plots.subjects import Gallery
from chi_pk.prediction.grids import Sketch
from chi_pk.results.study_tables import GRID, StudyTables
from chi_pk.results.subjects import Individuals
from chi_pk.results.weight_names import weight_names

MAX_SUBJECTS, N_WORST = 5000, 10
MAX_OWN = 12  # parameters in the table
# The curves of all subjects share this many points, which take about 3 MB of a page.
POINTS, FEWEST_POINTS, SPARED_POINTS = 120_000, 24, 500
BLOCK, SPARSE_GRID = 100, 40  # subjects that are solved at once; times, if there are more
_NOT_ON_SCALE = (
    "Ordered categories and events are not on the scale of their predictions, so no curve passes "
    "through them. Judge them against the simulations."
)
Solve = Callable[[Sketch, Indices], pd.DataFrame]  # the titled curves of some subjects


class SubjectParts:
    """A table of the subjects, and their curves of each output.

    :param describe: Gives a sentence, and numbers with a row for each subject. A high value in
        their first column is a poor fit, and NaN is unknown.
    :param others: Further fits' curves, by name.
    :param first: What the subject at the head of the table has.
    """

    def __init__(
        self,
        tables: StudyTables,
        describe: Callable[[], tuple[str, pd.DataFrame]],
        solve: Solve,
        others: Mapping[str, Solve] | None = None,
        first: str = "worst fit",
    ):
        self._tables, self._describe, self._solve = tables, describe, solve
        self._others, self._first, self._worst = others or {}, first, np.empty(0, np.int64)

    def parts(self, text: str) -> list[Part]:
        """``text`` says what the curves are."""
        tables = self._tables
        parts: list[Part] = [("Subjects", self._ranking)]
        for i, title in enumerate(tables.comparable):
            parts.append(("", partial(self._gallery, title, "" if i else text)))
        if len(tables.comparable) < len(tables.titles):
            parts.append(("", lambda: Section("", _NOT_ON_SCALE)))
        return parts

    def _ranking(self) -> list[Section]:
        (text, numbers), likelihood = self._describe(), self._tables.likelihood
        scores = numbers.iloc[:, 0].to_numpy(float)
        if np.isfinite(scores).any():
            self._worst = np.argsort(-scores, kind="stable")
        table = numbers.dropna(axis=1, how="all").map(_shown, "ignore").fillna("")
        table.insert(0, "Observations", likelihood.subjects.counts, allow_duplicates=True)
        table.index = pd.Index(map(id_text, likelihood.ids), name="ID")
        n, worst = len(table), table.iloc[self._worst]
        if n <= Gallery.COUNTS[0]:
            text = f"The subject with the {self._first} comes first. " * bool(len(worst)) + text
            return [Section("", text, table=worst if len(worst) else table)]
        fold = f"All {n:,} subjects" if n <= MAX_SUBJECTS else f"{MAX_SUBJECTS:,} of {n:,} subjects"
        every = Section("", table=table.iloc[self._subjects], fold=fold)
        if not len(worst):
            return [every._replace(text=text)]
        text = f"The {N_WORST} subjects with the {self._first}. {text}"
        return [Section("", text, table=worst.head(N_WORST)), every]

    def _gallery(self, title: str, text: str) -> Section:
        tables, ids = self._tables, self._tables.likelihood.ids
        observed = tables.observations[tables.observations["DVID"] == title]
        if observed.empty:
            return Section("", f"No subject has observations of {title}.")
        (curves, *others), is_thinned = self._curves
        labels = {*map(id_text, observed["ID"].unique())}

        def of_output(own: pd.DataFrame) -> pd.DataFrame:
            measured = [label for label in own["ID"].unique() if id_text(label) in labels]
            return own[(own["DVID"] == title) & own["ID"].isin(measured)]

        curves, *others = map(of_output, (curves, *others))
        overlays = {name: own for name, own in zip(self._others, others, strict=True) if len(own)}
        doses = tables.doses(self._subjects)
        groups = doses.groupby("ID")["TIME"]
        is_marked = groups.cumcount() % np.ceil(groups.transform("size") / self._most * 4) == 0
        is_marked |= doses["ID"].isin([id_text(label) for label in self._spared])
        gallery = Gallery.of(
            observed, curves, doses[is_marked], overlays, tables.units.get("AMT", "")
        )
        places = pd.Index(gallery.labels).get_indexer([id_text(ids[i]) for i in self._worst])
        gallery = replace(gallery, worst=places[places >= 0].tolist(), first=self._first)
        first = (gallery.worst or range(len(gallery.labels)))[: Gallery.COUNTS[0]]
        if len(ids) > MAX_SUBJECTS:
            text += f" Only the {MAX_SUBJECTS:,} subjects of the table are here."
        if is_thinned or not is_marked.all():
            text += (
                " To keep the page small, long curves are thinned to their values at the "
                "observations and some peaks and troughs, and may lack some doses' marks."
            )
        figure = gallery.figure(first, None, tables.time_title, title)
        return Section("", text, figure=figure, caption=f"Subjects, {title}", gallery=gallery)

    @cached_property
    def _subjects(self) -> Indices:
        """Those on the page, in the order of the data."""
        ranked = self._worst if len(self._worst) else np.arange(self._tables.likelihood.n_ids)
        return np.sort(ranked[:MAX_SUBJECTS])

    @property
    def _spared(self) -> list[Any]:
        """The IDs of those that the page opens with, whose curves are thinned least."""
        first = (self._worst if len(self._worst) else self._subjects)[: Gallery.COUNTS[0]]
        return [self._tables.likelihood.ids[i] for i in first]

    @property
    def _most(self) -> int:
        """The points of one curve."""
        n_curves = len(self._subjects) * len(self._tables.comparable) * (1 + len(self._others))
        return max(POINTS // n_curves, FEWEST_POINTS)

    @cached_property
    def _curves(self) -> tuple[list[pd.DataFrame], bool]:
        """Those of each fit, and whether any were thinned."""
        solvers, n = [self._solve, *self._others.values()], len(self._subjects)
        is_spared = pd.Index(self._tables.likelihood.ids)[self._subjects].isin(self._spared)
        limits = np.maximum(self._most, SPARED_POINTS * is_spared)
        tables, is_thinned = [], False
        for solve in solvers:
            blocks = []
            for first in range(0, n, BLOCK):
                block = slice(first, first + BLOCK)
                grid = Sketch(GRID if n <= BLOCK else SPARSE_GRID, limits[block])
                own = solve(grid, self._subjects[block])
                most = self._most * 2 // 3 if "LOWER" in own else self._most  # A band takes room.
                blocks.append(thinned(own, self._tables.observations, most, self._spared))
                is_thinned |= len(blocks[-1]) < len(own)
            tables.append(pd.concat(blocks))
        return tables, is_thinned


def thinned(
    curves: pd.DataFrame, observations: pd.DataFrame, most: int, spared: Sequence[Any] = ()
) -> pd.DataFrame:
    """Of a curve with more points, about ``most``: the peak and trough of each stretch.

    Its ends stay, and its values at its observations. The ``spared`` IDs keep more.
    """
    keys = [name for name in ("ID", "DVID", "PERIOD") if name in curves]
    groups = curves.groupby(keys, observed=True, sort=False)
    sizes = curves.groupby(keys[:2], observed=True)["TIME"].transform("size")
    limits = np.where(curves["ID"].isin(spared), max(most, SPARED_POINTS), most)
    if (sizes <= limits).all():
        return curves
    place = [*keys[:2], "TIME"]
    kept = curves[place].merge(observations[place].drop_duplicates().assign(seen=1), "left")["seen"]
    kept = kept.notna().set_axis(curves.index)
    left = np.maximum(limits - kept.groupby(groups.ngroup()).transform("sum"), limits // 2)
    ranks, values = groups.cumcount(), curves.get("IPRED", curves.get("PRED")).fillna(0)
    stretches = values.groupby([groups.ngroup(), ranks * (left // 2) // sizes])
    kept |= curves.index.isin(stretches.idxmin()) | curves.index.isin(stretches.idxmax())
    return curves[kept | (ranks == 0) | (groups.cumcount(False) == 0) | (sizes <= limits)]


def misfits(
    tables: StudyTables,
    individuals: Individuals,
    residuals: Callable[[], pd.DataFrame],
    scores: Array | float,
) -> tuple[str, pd.DataFrame]:
    """How poorly each subject is fitted, and its parameters.

    ``residuals`` gives a table as ``inspect`` does. Where that has none, the ``scores`` serve,
    which are each subject's −2 log L.
    """
    likelihood, name = tables.likelihood, "RMS residual"
    text = (
        "The measure is the root mean square (RMS) of a subject's CWRES, with the NPDE for "
        "censored and discrete values. It is near 1 where the model is right."
    )
    squares = pd.Series(dtype=float)
    if set(tables.kinds) != {"event"}:
        rows = residuals()
        squares = (rows["CWRES"].fillna(rows["NPDE"]) ** 2).groupby(rows["ID"].map(id_text)).mean()
    measure = np.sqrt(squares.reindex([id_text(label) for label in likelihood.ids])).to_numpy()
    if np.isnan(measure).all():
        measure = scores / np.where(likelihood.subjects.counts, likelihood.subjects.counts, np.nan)
        name, text = "−2 log L", "The measure is a subject's −2 log-likelihood per observation."
    table = individuals.parameters()
    table = table.drop(columns=list(weight_names(likelihood.model) & set(table)))
    table = table.loc[:, table.nunique() > 1].iloc[:, :MAX_OWN].rename(columns=tables.with_unit)
    table.insert(0, name, measure, allow_duplicates=True)
    if mixture := likelihood.model.mixture:
        classes = individuals.psi[:, likelihood.quantities.dims.index(mixture.name)]
        table.insert(1, "Class", classes, allow_duplicates=True)
    return text, table


def _shown(value: float) -> str:
    return (
        f"{value:.0f}"
        if abs(value) < 1e9 and (abs(value) >= 99.95 or value % 1 == 0)
        else f"{value:#.3g}"
    )
