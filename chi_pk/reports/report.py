"""Builds a report part by part, with the parts that fits and posteriors share."""

import os
import platform
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd

import chi_pk
from chi_pk.arrays import Array
from chi_pk.formats.atomic import PAGE, writable, write_file
from chi_pk.library.notation import equations_of
from chi_pk.likelihood.classes import Classes
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model.model import Model
from chi_pk.model.text.comments import comments_of
from chi_pk.model.text.prior_calls import prior_text
from chi_pk.model.text.restating import names_in_text
from chi_pk.plots import data_figure, diagram_figure
from chi_pk.plots.page import Part, Section, render_page
from chi_pk.progress import Progress
from chi_pk.reports.fit_summary import as_cells
from chi_pk.results.estimates import Estimates
from chi_pk.results.study_tables import StudyTables

LIBRARIES = ("numpy", "scipy", "pandas", "myokit", "pints", "plotly")
MAX_OPEN_LINES, MAX_ROWS, MAX_NAMED = 60, 120, 3


def write_report(
    path: str | os.PathLike[str],
    title: str,
    subtitle: str,
    findings: Callable[[], Iterable[str]],
    parts: Iterable[Part],
) -> None:
    """Make the parts and write their page. One that fails is named, with its reason."""
    writable(path, PAGE)  # A path that cannot be written shows before the work.
    sections: list[Section] = []
    notes: list[str] = []
    failed, latest = [], "Warnings"

    def gathered() -> list[Section]:
        for finding in findings():  # One at a time, so that a failure keeps the earlier ones.
            notes.append(finding)
        return []

    for heading, make in Progress([("", gathered), *parts], "Reporting", leave=False):
        latest = heading or latest
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                made = make()
            except Exception as error:  # A user's own model may raise anything.
                kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                made = Section("", missing=f"{kind}{error}")
                failed.append(latest)
        notes += [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
        own = [made] if isinstance(made, Section) else made
        sections += [first._replace(title=first.title or heading) for first in own[:1]]
        sections += own[1:]
    if failed:
        notes.append(
            f"Something could not be computed under: {', '.join(dict.fromkeys(failed))}. "
            "The reason stands in its place."
        )
    page = render_page(title, sections, list(dict.fromkeys(notes)), subtitle)
    write_file(path, page.encode(errors="replace"), PAGE)


def given_parts(sections: Iterable[Section]) -> list[Part]:
    """A caller's own sections."""
    own = list(sections)
    if not all(isinstance(section, Section) for section in own):
        raise ValueError("sections must be a list of chi_pk.plots.Section.")
    return [("", lambda: own)]


def model_parts(model: Model, tables: StudyTables) -> list[Part]:
    """The model's text, with its variability, errors and priors; and the diagram."""

    def diagram() -> Section:
        if (description := model.dynamics.description) is None:
            return Section("", "The model is Python code, so it has no diagram.")
        if not description.states:
            return Section("", "The model has no compartments, so it has no diagram.")
        text = (
            "An arrow carries its rate constant, or its whole rate where that is no multiple of "
            "its source. A dashed line joins a state to a flow that it drives. Shaded states lie "
            "behind an output."
        )
        return Section(
            "", text, figure=diagram_figure(model, tables.dosed_states), caption="Compartments"
        )

    return [("Model", lambda: _text(model, tables)), ("", diagram)]


def fitted_model(fit: Estimates) -> Model:
    """The model as it was given, without priors that the fit left out."""
    model = fit.likelihood.model
    return model if fit.task.settings.use_prior else model.changed(priors=())


def model_lines(model: Model, tables: StudyTables) -> list[str]:
    """Its text, and what can be said of the parts that have none."""
    if model.from_components:
        comments = dict(comments_of(getattr(model.dynamics, "text", None) or ""))
        quantities = tables.likelihood.quantities
        listed = {*quantities.source_labels, *model.shared}
        for label, name in names_in_text(model).items():
            if label in listed and name != label:
                comments.setdefault(name, ((), f"# In the tables: {quantities.title(label)}"))
        model = model.changed(comments=comments)
    return [*str(model).splitlines(), *(f"# {line}" for line in _behind_placeholders(model))]


def data_parts(tables: StudyTables) -> list[Part]:
    """A summary of the data, and their figure."""

    def summaries() -> list[Section]:
        sections = [
            Section("", tables.sentence(), table=tables.output_summary().rename_axis("Output"))
        ]
        if not tables.covariates.empty:
            text = "Covariates, by each subject's first value."
            table = tables.covariate_summary().rename(index=tables.with_unit)
            sections.append(Section("", text, table=table.rename_axis("Covariate")))
        return sections

    def figure() -> Section:
        return Section(
            "",
            figure=data_figure(tables.observations, x_title=tables.time_title),
            caption="Observations",
        )

    return [("Data", summaries), ("", figure)]


def class_section(likelihood: Likelihood, psi: Array, shares: Array) -> Section:
    """A mixture, under a batch of ψ. ``shares`` are each subject's, given its data."""
    logs = Classes(likelihood.submodels).log_probabilities(psi, likelihood.records)[0]
    n = len(logs)
    columns = {
        "Share in the model": map("{:.1%}".format, np.exp(logs).mean(axis=(1, 2))),
        "Given the data": map("{:.1%}".format, shares.mean(axis=0)),
        "Subjects": map("{:,}".format, np.bincount(shares.argmax(axis=1), minlength=n)),
    }
    text = (
        "Each class's probability, averaged over the subjects, and the number of subjects whose "
        "likeliest class it is."
    )
    table = pd.DataFrame({name: list(own) for name, own in columns.items()})
    return Section(
        "", text, table=table.rename(index=lambda i: f"Class {i + 1}").rename_axis("Class")
    )


def split_units(units: Any, derived: Any) -> tuple[Any, dict[str, str]]:
    """A user's units: those of the model's names, and those of derived quantities."""
    if not (isinstance(units, Mapping) and isinstance(derived, Mapping)):
        return units, {}
    own = {name: str(units[name]) for name in derived if units.get(name)}
    return {name: unit for name, unit in units.items() if name not in derived}, own


def derived_cells(
    table: pd.DataFrame, formulas: Mapping[str, str], units: Mapping[str, str]
) -> pd.DataFrame:
    """A table of ``derive`` as text, with each formula."""
    cells = as_cells(table.assign(unit=pd.Series(units, dtype=object)))
    cells = cells.assign(Formula=list(formulas.values())).dropna(axis=1, how="all")
    return cells.fillna("").rename_axis("Quantity")


def run_part(tables: StudyTables, settings: Mapping[str, Any], seed: int) -> Part:
    """What is needed to repeat the run."""

    def section() -> Section:
        rows = {
            **settings,
            "Seed of the page's own simulations": seed,
            **tables.origin(),
            "chi-pk": chi_pk.__version__,
            "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
            "Libraries": ", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES),
        }
        return Section("", "The versions are those that wrote this page.", table=facts(rows))

    return "To repeat the run", section


def as_arguments(given: Mapping[str, Any]) -> str:
    """As they are typed in a call."""
    return ", ".join(f"{name}={value!r}" for name, value in given.items() if value is not None)


def facts(rows: Mapping[str, Any]) -> pd.DataFrame:
    """Names and their values, as a table without a heading."""
    return pd.DataFrame({"": [str(value) for value in rows.values()]}, list(rows))


def long_table(text: str, table: pd.DataFrame) -> Section:
    """A table, which is folded away if it is long."""
    return Section("", text, table=table, fold=f"{len(table):,} rows" * (len(table) > MAX_ROWS))


def _text(model: Model, tables: StudyTables) -> Section:
    text = (
        "The model as it was given, before any estimation. random(…) declares normal random "
        "effects by their variances. A line such as y ~ normal(f, s) says that observations "
        "scatter about f with the standard deviation s."
    )
    lines = model_lines(model, tables)
    return Section(
        "", text, "\n".join(lines), fold=f"{len(lines):,} lines" * (len(lines) > MAX_OPEN_LINES)
    )


def _behind_placeholders(model: Model) -> Iterator[str]:
    """What can be said of the parts that have no text."""
    for name, part in model.placeholders.items():
        if own := part.equations:
            yield from (f"{name}: {line}" for line in equations_of(own))
        for network in own.networks.values() if own else ():
            yield (
                f"{name}: a {'-'.join(map(str, network.sizes))} {network.activation} network with "
                f"{network.n_weights:,} weights, "
                + ("l2 left to the fit" if network.l2 is None else f"l2 = {network.l2:g}")
                + f", seed {network.seed}"
            )
        names: dict[str, list[str]] = {}
        for prior in part.priors:
            density = prior_text(prior) or type(prior.density).__name__
            names.setdefault(density, []).extend(prior.names)
        for density, each in names.items():
            which = ", ".join(each) if len(each) <= MAX_NAMED else f"{len(each):,} parameters"
            yield f"{name}: the prior of {which} is {density}"
