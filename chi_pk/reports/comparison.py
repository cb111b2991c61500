"""A report that sets several fits side by side."""

import difflib
import os
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from chi_pk.arrays import Indices, whole_number
from chi_pk.data.subjects import id_text
from chi_pk.diagnostics.comparison import compare
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.plots.effects import estimates_figure
from chi_pk.plots.page import Part, Section
from chi_pk.prediction.grids import Sketch
from chi_pk.reports import report
from chi_pk.reports.fit_figures import FitFigures, subject_curves
from chi_pk.reports.fit_report import settings_of
from chi_pk.reports.fit_summary import findings, outcome_of, routine_errors, scale_notes
from chi_pk.reports.subjects import SubjectParts
from chi_pk.results.parameter_table import parameter_table
from chi_pk.results.result import Result
from chi_pk.results.study_tables import StudyTables

MAX_FITS, MAX_OVERLAYS = 12, 4


def compare_report(
    fits: Mapping[Any, Any] | Iterable[Any],
    path: str | os.PathLike[str],
    *,
    reference: Any = None,
    title: str | None = None,
    units: Mapping[str, str] | None = None,
    vpc: bool = True,
    sections: Iterable[Section] = (),
    seed: int = 0,
) -> None:
    """Write one HTML page with the change in the OFV and in each estimate, from fit to fit.

    :param fits: Two to twelve, by name. Those of a list are "Fit 1", "Fit 2" and so on.
    :param reference: The name of the fit that the others are set against; by default the first.
    :param vpc: Whether each fit gets a visual predictive check.

    The rest is as in ``Fit.report``. A unit need only have its name in one of the fits.
    """
    if not isinstance(fits, Mapping):
        fits = {f"Fit {i}": fit for i, fit in enumerate(fits if np.iterable(fits) else [], 1)}
    named = {str(name): fit for name, fit in fits.items()}
    if not all(isinstance(fit, Result) for fit in named.values()) or len(named) != len(fits):
        raise ValueError('Give results of problem.fit by name, as in {"base": a, "weight": b}.')
    if not 2 <= len(named) <= MAX_FITS:
        raise ValueError(f"The page holds 2 to {MAX_FITS} fits, and this is {len(named)}.")
    first = next(iter(named)) if reference is None else str(reference)
    if first not in named:
        raise ValueError(f"The reference {reference!r} is none of the fits, {list(named)}.")
    named = _with_units({first: named[first], **named}, units or {})
    page, seed = _Comparison(named), whole_number(seed, "seed", 0)

    parts: list[Part] = [
        ("Fits", page.measures),
        ("Estimates", page.estimates),
        ("", page.figure),
        *report.given_parts(sections),
        ("Models", page.models),
        *page.subject_parts(),
    ]
    if vpc:
        parts += [("VPC" * (name == first), partial(page.vpc, name, seed)) for name in named]
    else:
        parts.append(("VPC", lambda: Section("", "No visual predictive check was asked for.")))
    for name, own in page.tables.items():
        heading, make = report.run_part(own, {"Fit": name} | settings_of(named[name]), seed)
        parts.append((heading * (name == first), make))

    def notes() -> Iterable[str]:
        return (f"{name}: {text}" for name, fit in named.items() for text in findings(fit))

    subtitle = f"{len(named)} fits. Each change is from the reference, {first}."
    report.write_report(path, title or "Fits side by side", subtitle, notes, parts)


def _with_units(fits: dict[str, Result], units: Mapping[str, str]) -> dict[str, Result]:
    for name, unit in dict(units).items():
        errors = []
        for key, fit in fits.items():
            try:
                fits[key] = fit.with_units({name: unit})
            except ValueError as error:
                errors.append(error)
        if len(errors) == len(fits):
            raise errors[0]
    return fits


class _Comparison:
    """The sections about some fits, of which the first is the reference."""

    def __init__(self, fits: dict[str, Result]):
        self._fits, (self._first, self._reference) = fits, next(iter(fits.items()))
        self.tables = {name: StudyTables(fit.likelihood) for name, fit in fits.items()}

    def measures(self) -> Section:
        base, rows = self._reference, {}
        for name, fit in self._fits.items():
            changes = {
                "ΔOFV": f"{fit.ofv - base.ofv:+.3f}",
                "ΔAIC": f"{fit.aic - base.aic:+.2f}",
                "ΔBIC": f"{fit.bic - base.bic:+.2f}",
            }
            rows[name] = {
                "Method": fit.method,
                "Outcome": outcome_of(fit),
                "Subjects": f"{fit.likelihood.n_ids:,}",
                "Observations": f"{fit.n_observations:,}",
                "Parameters": f"{fit.n_parameters:,}",
                "OFV": f"{fit.ofv:.3f}",
                **(changes if name in self._rivals else dict.fromkeys(changes, "")),
            }
        text = (
            "The OFV is −2 log-likelihood, less a constant, and lower is better. Where one model "
            "is a special case of the other, a fall of over 3.84 for one more parameter, or 5.99 "
            "for two, has p < 0.05. AIC and BIC charge for each parameter."
        )
        if strangers := [name for name in list(self._fits)[1:] if name not in self._rivals]:
            text += (
                f" No change is given for {', '.join(strangers)}: the likelihood is of other "
                "observations than the reference's, so the two cannot be compared."
            )
        return Section("", text, table=pd.DataFrame.from_dict(rows, "index").rename_axis("Fit"))

    def estimates(self) -> Section:
        base, columns = self._numbers[self._first], []
        units = pd.concat(own["unit"] for own in self._numbers.values())
        names = units.index.unique()
        known = units[units != ""].groupby(level=0).unique().reindex(names)
        columns.append(known.map(" or ".join, "ignore").rename("Unit"))
        for name, own in self._numbers.items():
            columns.append(own.apply(_estimate, axis=1).rename(name))
            if name != self._first:
                old, new = (table["estimate"].reindex(names) for table in (base, own))
                change = (100 * (new - old) / old.abs()).replace([np.inf, -np.inf], np.nan)
                texts = change.map("{:+.1f}%".format, "ignore").astype(object)
                texts[old.isna() & new.notna()], texts[new.isna() & old.notna()] = "new", "gone"
                texts[(old == 0) & (new.abs() > 0)] = "from 0"
                if len(clash := known.index[known.map(len, "ignore") > 1]):
                    texts[clash] = "other unit"
                columns.append(texts.rename(f"Change in {name}"))
        table = pd.concat([own.reindex(names) for own in columns], axis=1)
        text = (
            "Each estimate has its relative standard error in brackets, where there is one. "
            "Parameters are matched by name, so check that a name means the same in each model."
        )
        text = " ".join([text, *scale_notes(table)])
        table = table.dropna(axis=1, how="all").fillna("").rename_axis("Parameter")
        return report.long_table(text, table)

    def figure(self) -> Section:
        figure = estimates_figure(self._numbers, self.tables[self._first].with_unit)
        return Section("", figure=figure, caption="Estimates with their 95% intervals")

    def models(self) -> list[Section]:
        texts = {
            name: report.model_lines(report.fitted_model(fit), self.tables[name])
            for name, fit in self._fits.items()
        }
        base = texts.pop(self._first)
        sections = [Section("", code="\n".join(base), fold=f"The model of {self._first}")]
        for name, own in texts.items():
            lines = list(difflib.unified_diff(base, own, n=0))[2:]
            changed = "\n".join(f"{line[0]} {line[1:]}" for line in lines if line[0] != "@")
            text = (
                "drops the lines with − and adds those with +" if changed else "has the same model"
            )
            sections.append(Section("", f"{name} {text}.", changed))
        return sections

    def subject_parts(self) -> list[Part]:
        """The subjects that a change of model moves most, with each fit's curves."""
        tables = self.tables[self._first]
        ids = [id_text(label) for label in tables.likelihood.ids]
        rivals = [
            name
            for name in list(self._fits)[1:]
            if {*map(id_text, self._fits[name].likelihood.ids)} == {*ids}
        ]

        def describe() -> tuple[str, pd.DataFrame]:
            shares = {
                name: pd.Series(fit.estimate.by_subject, map(id_text, fit.likelihood.ids))
                for name, fit in self._fits.items()
                if name in (self._first, *rivals) and not fit.task.settings.method.averages
            }
            table = pd.DataFrame(index=ids)
            for name in (name for name in self._rivals if {name, self._first} <= set(shares)):
                table[f"ΔOFV in {name}"] = shares[name] - shares[self._first]
            text = (
                "Each subject's part in the change of the OFV. A fall that rests on a few subjects "
                "may not hold for others."
                if len(table.columns)
                else "The OFV cannot be compared by subject."
            )
            table.insert(0, "Largest change", table.abs().max(axis=1))
            return text, table

        def curves(name: str, grid: Sketch, subjects: Indices) -> pd.DataFrame:
            own = self.tables[name]
            found = subject_curves(
                self._fits[name], own, grid, own.positions([ids[i] for i in subjects])
            )
            titles = dict(zip(tables.outputs, tables.titles, strict=True))
            outputs = tables.outputs if len(own.outputs) == len(titles) == 1 else own.outputs
            names = dict(zip(own.titles, map(titles.get, outputs), strict=True))
            return found.assign(DVID=found["DVID"].astype(object).map(names))

        others = {name: partial(curves, name) for name in rivals[:MAX_OVERLAYS]}
        text = f"Curves without a fit's name are those of {self._first}."
        text += " Outputs are matched by name." * (len(tables.outputs) > 1)
        if absent := [name for name in list(self._fits)[1:] if name not in others]:
            text += (
                f" There are none of {', '.join(absent)}: the figure holds {MAX_OVERLAYS} further "
                "fits of the same subjects."
            )
        solve = partial(curves, self._first)
        return SubjectParts(tables, describe, solve, others, "largest change").parts(text)

    def vpc(self, name: str, seed: int) -> Section:
        fit = self._fits[name]
        if obstacle := fit.likelihood.trial.obstacle:
            return Section("", f"There is no VPC of {name}. {obstacle}")
        return Section(
            "", figure=FitFigures(fit, self.tables[name], seed).vpc(), caption=f"VPC, {name}"
        )

    @cached_property
    def _numbers(self) -> dict[str, pd.DataFrame]:
        return {name: parameter_table(fit, routine_errors(fit)) for name, fit in self._fits.items()}

    @cached_property
    def _rivals(self) -> list[str]:
        """The fits whose likelihood can be set against the reference's."""
        rivals = []
        for name, fit in list(self._fits.items())[1:]:
            try:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    compare({self._first: self._reference, name: fit})  # It warns of mixed methods.
            except ValueError:
                continue
            # A density of values is no probability of counts.
            rivals += [name] * bool(
                np.isclose(fit.task.ofv_offset, self._reference.task.ofv_offset)
            )
        return rivals


def _estimate(row: pd.Series) -> str:
    error = f" ({row['rse']:.1f}%)" if np.isfinite(row["rse"]) else ""
    return f"{row['estimate']:.4g}{' (fixed)' if row['fixed'] else error}"
