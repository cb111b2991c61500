"""A run's report and tables, as its run file asks for them. ``run`` and ``view`` share them."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from chi_pk.cli.outcomes import Fitted, Outcome, table_section
from chi_pk.cli.result_folders import SAVED, TABLES, free_path
from chi_pk.cli.shared import write_table
from chi_pk.exceptions import SimulationError
from chi_pk.formats import atomic, tables
from chi_pk.plots.page import Section
from chi_pk.run_files.reader import RunFile
from chi_pk.run_files.tables import KINDS, Request
from chi_pk.run_files.toml_tables import RunFileError

SHOWN_ROWS = 300  # of a table, in the report


def write_outputs(
    report: Path,
    outcome: Outcome,
    file: RunFile,
    record: dict[str, Any],
    folder: Path | None = None,
) -> None:
    """The report, and with a ``folder`` the tables. ``record`` is that of ``result.json``.

    A mistake in the run file is raised once all else is written.
    """
    sections, mistakes = list[Section](), list[RunFileError]()

    @contextmanager
    def attempt(title: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, SimulationError) as error:
            sections.append(Section(title, f"This could not be made. {error}"))
            if isinstance(error, RunFileError) and not outcome.failed:
                mistakes.append(error)
            else:  # A fit may be too poor to simulate from, and then its report is needed most.
                warnings.warn(f"Some tables are not written. {error}", stacklevel=1)

    if "truth" in record:
        text = "The run file generated the data from these true values."
        compared = against(pd.Series(record["truth"], dtype=float), outcome.estimates)
        sections.append(table_section("Against the truth", text, outcome.for_readers(compared)))
    if folder is not None:
        with attempt("Tables"):
            for stem, table in outcome.tables().items():
                write_table(table, folder / f"{stem}.csv")
    options = file.report_arguments()
    for name, request in file.tables.items():
        with attempt(name):
            table = outcome.table(request)
            option = _as_option(request, outcome)
            if option is not None and options.keys().isdisjoint(option):
                options |= option
            else:
                sections.append(_section(name, table, request, outcome))
            if folder is not None:
                write_asked(table, folder / TABLES / name, request)
    vpc: Any = "vpc" not in file.sections
    if (settings := file.vpc_arguments()) is not None:
        with attempt("The run file's VPC"):
            with file.top.blamed("vpc"):
                vpc = outcome.vpc(**settings)
            if folder is not None and vpc.table is not None:
                write_table(vpc.table, folder / "vpc.csv")
    text = f"To repeat the run: {record['command']}" if "command" in record else ""
    sections.append(Section("Run file", text, file.text, fold=file.path.name))
    units = {n: unit for n, unit in file.derived_units.items() if n in options.get("derived", ())}
    with file.top.blamed("report"):
        outcome.report(
            report, vpc, sections, **options | {"units": options.get("units", {}) | units}
        )
    if folder is not None and isinstance(outcome, Fitted):
        with attempt("NONMEM's files"):
            write_own(file.own_files(outcome.fit), folder)
    for mistake in mistakes:
        raise mistake


def write_comparison(fits: dict[Path, Any], report: Path, **options: Any) -> None:
    """The fits go by their sources' short names, or by the whole paths if those are alike."""
    from chi_pk.reports.comparison import compare_report

    paths = [(own.parent if own.name == SAVED else own).resolve() for own in fits]
    names = [own.name if own.is_dir() else own.stem for own in paths]
    names = names if len({*names}) == len(names) else list(map(str, fits))
    compare_report(dict(zip(names, fits.values(), strict=True)), report, **options)


def write_figures(report: Path, folder: Path, formats: Any) -> list[Path]:
    """As ``save_figures``. A library that is missing is the user's to install."""
    from chi_pk.reports.figure_files import save_figures

    try:
        return save_figures(report, folder, formats)
    except ImportError as error:
        raise ValueError(str(error)) from None


def write_asked(table: pd.DataFrame, stem: Path, request: Request) -> None:
    """A file in each format that was asked for."""
    stem.parent.mkdir(exist_ok=True)
    with request.source.blamed("formats"):
        for ending in request.formats:
            tables.write_table(table, stem.with_suffix(ending))


def write_own(files: list[tuple[str, str]], folder: Path) -> None:
    """Texts under their names, or with a number where a name is taken."""
    for name, text in files:
        atomic.write_file(free_path(folder / name), text.encode(), atomic.Kind("new file", b"(?!)"))


def read_record(path: Path) -> dict[str, Any]:
    """What a run's ``result.json`` holds, if it is there."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def against(truth: pd.Series, estimates: pd.DataFrame) -> pd.DataFrame:
    """The estimates beside the true values, and whether their intervals cover these."""
    table = estimates.filter(["estimate", "lower", "upper", "median", "q5", "q95"])
    table.insert(0, "truth", truth)
    if len(table.columns) == 4:
        lower, upper = table.iloc[:, 2], table.iloc[:, 3]
        covered = table["truth"].between(lower, upper).astype(object)
        table["covered"] = covered.where(lower.notna() & table["truth"].notna())
    return table


def _as_option(request: Request, outcome: Outcome) -> dict[str, Any] | None:
    """The options by which a report itself shows a table, if that has the usual uncertainty."""
    given = request.arguments
    unusual = {"uncertainty", "bootstrap", "seed", "level", "small_sample"}
    if unusual & set(given) or getattr(outcome, "uncertainty", "sandwich") != "sandwich":
        return None
    if request.kind == "parameters":
        return {}
    if request.kind == "derived":
        return {"derived": given["formulas"]}
    return {"exposure": given} if "regimen" in given else None


def _section(name: str, table: pd.DataFrame, request: Request, outcome: Outcome) -> Section:
    text = KINDS[request.kind].text
    if request.kind in ("records", "simulation") or len(table) > SHOWN_ROWS:
        return Section(name, f"{text} Its {len(table):,} rows are in the folder {TABLES}.")
    shown = table.set_index(table.columns[0]) if table.index.name is None else table
    section = table_section(name, text, shown.dropna(axis=1, how="all"))
    return section._replace(figure=outcome.figure(request, table))
