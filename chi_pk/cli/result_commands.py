"""The commands that work on a saved result."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click

from chi_pk.cli.result_folders import (
    COMPARISON,
    FIGURES,
    RECORD,
    REPORT,
    SAVED,
    is_run_file,
    new_folder,
    open_run_file,
    saved_result,
)
from chi_pk.cli.shared import (
    COUNT,
    EXISTING,
    FILE,
    FOLDER,
    NEW_FILE,
    SEED,
    Numbers,
    as_text,
    connected,
    force_option,
    given,
    items_of,
    output_path,
    say,
    scheduler_option,
    seed_option,
    write_table,
)


@click.command()
@click.argument("result", type=EXISTING)
@click.option("--open", "browse", is_flag=True, help="Open the report in a browser.")
@click.option("--out", type=NEW_FILE, help="Write the report anew, to this HTML file.")
@force_option
def view(result: Path, browse: bool, out: Path | None, force: bool) -> None:
    """Print a saved result, and open or write its report.

    RESULT is a .nc file, a folder of results, or a run file, which stands for its latest results.
    --open writes the report if there is none.
    """
    path = saved_result(result)
    is_of_run = path.name == SAVED and path.with_name(REPORT).is_file()
    report = path.with_name(REPORT)
    if out is not None or (browse and not is_of_run):
        report = output_path(
            out, force, report if path.name == SAVED else path.with_suffix(".html")
        )
    outcome = _outcome(result, path)
    say(f"{outcome.text()}\n\nResult: {path}")
    if out is not None or (browse and not is_of_run):
        _write_report(report, outcome, result, path)
    elif not is_of_run:
        return
    say(f"Report: {report}")
    if browse:
        import webbrowser

        if not webbrowser.open(report.resolve().as_uri()):
            click.echo("Warning: No browser was found. Open the file yourself.", err=True)


@click.command()
@click.argument("results", type=EXISTING, nargs=-1, required=True)
@click.option("--title", help="The page's heading.")
@click.option("--vpc/--no-vpc", default=True, help="Whether each fit gets a VPC.")
@seed_option
@click.option("--out", type=NEW_FILE, help="The HTML file.  [default: comparison.html]")
@force_option
def compare(results: tuple[Path, ...], out: Path | None, force: bool, **options: Any) -> None:
    """Write a report that sets fits side by side, each against the first.

    RESULTS are two or more .nc files, folders of results, or run files.
    """
    from chi_pk.cli.outputs import write_comparison

    out = output_path(out, force, Path(COMPARISON))
    write_comparison({own: saved_fit(own)[0] for own in results}, out, **options)
    say(f"Report: {out}")


@click.command()
@click.argument("source", type=EXISTING)
@click.option(
    "--format",
    "formats",
    type=click.Choice(["svg", "png"]),
    multiple=True,
    default=["svg", "png"],
    help="Only this one.  [default: both]",
)
@click.option("--out", type=FOLDER, help="The folder.  [default: a new one beside the report]")
def figures(source: Path, formats: tuple[str, ...], out: Path | None) -> None:
    """Save a report's figures as SVG and PNG files for print.

    SOURCE is a report, a folder of results, or a run file, which stands for its latest results.
    """
    from chi_pk.cli.outputs import write_figures

    is_page = source.suffix.lower() in (".html", ".htm")
    page = source if is_page else (path := saved_result(source)).with_name(REPORT)
    if not (is_page or (path.name == SAVED and page.is_file())):
        raise ValueError(
            f"{source} has no report. Write one with chi-pk view --out, and name that."
        )
    if is_run_file(source):
        trusted(source, path)  # It refuses a result that is out of date.
    with new_folder(page.with_name(FIGURES)) if out is None else nullcontext(out) as folder:
        say(f"Saved {len(write_figures(page, folder, formats))} files.\nFigures: {folder}")


@click.command()
@click.argument("source", type=EXISTING)
@click.option("-n", "--n", type=COUNT, default=1, show_default=True, help="How many replicates.")
@click.option("--events", type=FILE, help="Another table of doses and times than the data.")
@click.option("--subjects", type=COUNT, help="Draw this many from the table, with replacement.")
@click.option(
    "--uncertainty",
    is_flag=True,
    help="Draw each replicate's parameters from a fit's uncertainty. A posterior always does.",
)
@click.option("--bootstrap", type=FILE, help="Draw them from a table of chi-pk bootstrap instead.")
@click.option("--variables", metavar="NAMES", default="", help="Add columns, as in IPRED,CL,WT.")
@seed_option
@scheduler_option
@click.option("--out", type=NEW_FILE, help="The CSV file.  [default: beside SOURCE]")
@force_option
def simulate(
    source: Path,
    n: int,
    events: Path | None,
    subjects: int | None,
    uncertainty: bool,
    bootstrap: Path | None,
    variables: str,
    seed: int,
    scheduler: str | None,
    out: Path | None,
    force: bool,
) -> None:
    """Simulate observations of new subjects, into a CSV file.

    If SOURCE is a .nc file or a folder of results, the parameters are its estimates. If it is a
    run file, they are those that the file gives: under [data.generate], or else under [fit].

    The columns are REPLICATE, ID, TIME, DVID and DV, and then any variables.
    """
    import pandas as pd

    path = source if is_run_file(source) else saved_result(source)
    out = output_path(out, force, path.with_name(f"{path.stem}-simulated.csv"))
    if is_run_file(source):
        if uncertainty or bootstrap:
            raise ValueError("A run file's values have no uncertainty. Name a folder of results.")
        file, origin = open_run_file(source), "the values written in"
        draw = partial(file.problem.simulate, *file.given_values())
    else:
        outcome, origin = trusted(source, path), "the result in"
        draw = partial(
            outcome.simulate, uncertainty=pd.read_csv(bootstrap) if bootstrap else uncertainty
        )
    with connected(scheduler) as client:
        table = draw(
            n, events, seed, n_subjects=subjects, variables=items_of(variables), client=client
        )
    write_table(table, out)
    say(f"Simulated {len(table):,} observations from {origin} {path}.\nTable: {out}")


@click.command()
@click.argument("result", type=EXISTING)
@click.option("-n", "--n", type=COUNT, help="How many replicates.  [default: 500]")
@click.option("--x", metavar="COLUMN", help="The axis, such as TAD.  [default: TIME]")
@click.option(
    "--bins",
    type=Numbers(),
    metavar="N|EDGES",
    help="How many bins, or their edges, as in 0,1,4,24.  [default: automatic]",
)
@click.option("--stratify", metavar="COLUMN", multiple=True, help="Give each value a panel.")
@click.option("--lloq", type=float, help="The lower limit of quantification.")
@click.option(
    "--prediction-corrected/--uncorrected",
    default=None,
    help="Correct to each bin's median PRED.",
)
@click.option("--log-y/--linear-y", default=None, help="The scale of the observations.")
@click.option("--seed", type=SEED, help="The seed of the random numbers.  [default: 1]")
@click.option("--out", type=NEW_FILE, help="The HTML file.  [default: beside the result]")
@force_option
def vpc(result: Path, out: Path | None, force: bool, **options: Any) -> None:
    """Draw a visual predictive check.

    RESULT is a .nc file, a folder of results, or a run file, which stands for its latest results
    and gives the defaults under [vpc]. The figure goes to an HTML file, and its table to a CSV
    file of the same name. A posterior takes only -n, a number of bins and a seed.
    """
    from chi_pk.formats.atomic import PAGE, write_file
    from chi_pk.plots.page import Section, render_page
    from chi_pk.run_files.reader import SEED

    path = saved_result(result)
    out = output_path(out, force, path.with_name(f"{path.stem}-vpc.html"), ".csv")
    settings = open_run_file(result).vpc_arguments() if is_run_file(result) else None
    outcome = trusted(result, path)
    check = outcome.vpc(**(settings or {"seed": SEED}) | given(**options))
    page = render_page("Visual predictive check", [Section(path.name, figure=check.figure)])
    write_file(out, page.encode(), PAGE)
    if check.table is not None:
        write_table(check.table, out.with_suffix(".csv"))
        say(f"{as_text(check.table, index=False)}\n\nTable:  {out.with_suffix('.csv')}")
    say(f"Figure: {out}")


def trusted(source: Path, path: Path) -> Any:
    """The source's saved result, after a warning if its run did not converge."""
    outcome = _outcome(source, path)
    if outcome.failed:
        click.echo(f"Warning: The run that gave {path} did not converge.", err=True)
    return outcome


def saved_fit(source: Path) -> tuple[Any, Path]:
    """The source's fit, and its file."""
    outcome = trusted(source, path := saved_result(source))
    if not hasattr(outcome, "fit"):
        raise ValueError(f"{path} holds a posterior, and this command needs a fit.")
    return outcome.fit, path


def _outcome(source: Path, path: Path) -> Any:
    from chi_pk.cli.outcomes import load_outcome
    from chi_pk.cli.staleness import current

    file = _run_file(source, path)
    outcome = load_outcome(path, file.uncertainty if file else "sandwich")
    return current(outcome, file, path) if is_run_file(source) else outcome


def _run_file(source: Path, path: Path) -> Any:
    """The source, or else the run file as it was when it gave this result, if one did."""
    from chi_pk.cli.outputs import read_record

    if is_run_file(source):
        return open_run_file(source)
    origin = read_record(path.with_name(RECORD)).get("run_file", "../run.toml")
    place = Path(os.path.normpath(path.parent.resolve() / str(origin)))
    copies = (path.with_name(name) for name in ("run.toml", f"{place.stem}.ctl"))
    copy = next(filter(Path.is_file, copies), None)
    return open_run_file(place, copy) if copy and path.name == SAVED else None


def _write_report(report: Path, outcome: Any, source: Path, path: Path) -> None:
    """As the run wrote it, but under a run file's present settings if that is the source."""
    from chi_pk.cli.outputs import read_record, write_outputs
    from chi_pk.cli.staleness import current

    if (file := _run_file(source, path)) is None:
        outcome.report(report)
        return
    if not is_run_file(source):
        try:
            outcome = current(outcome, file, path)
        except (ValueError, OSError):
            click.echo(
                "Warning: The run's data or model files have moved or changed, so the report has "
                "only the columns that were saved.",
                err=True,
            )
    write_outputs(report, outcome, file, read_record(path.with_name(RECORD)))
