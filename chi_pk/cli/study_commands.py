"""The commands that run many fits. One that is stopped resumes when it is given again."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from chi_pk.cli.result_commands import saved_fit
from chi_pk.cli.result_folders import is_run_file, open_run_file
from chi_pk.cli.shared import (
    COUNT,
    EXISTING,
    FILE,
    NEW_FILE,
    Status,
    as_text,
    connected,
    force_option,
    given,
    output_path,
    scheduler_option,
    seed_option,
    write_table,
)

_P_VALUE = click.FloatRange(0, 1, min_open=True)


def _study(function: Callable[..., None]) -> click.Command:
    """A command with the options that all studies share."""
    out = click.option("--out", type=NEW_FILE, help="The CSV file.  [default: beside the input]")
    command = click.command()(function)
    for option in (scheduler_option, out, force_option):
        option(command)
    return command


def _count_option(default: int, what: str) -> Any:
    text = f"How many {what}."
    return click.option("-n", "--n", type=COUNT, default=default, show_default=True, help=text)


@_study
@click.argument("result", type=EXISTING)
@_count_option(200, "replicates")
@click.option("--stratify", metavar="COLUMN", multiple=True, help="Resample within its values.")
@seed_option
def bootstrap(
    result: Path, scheduler: str | None, out: Path | None, force: bool, **options: Any
) -> None:
    """Refit to resamples of the subjects.

    RESULT is a fit's .nc file, its folder, or a run file, which stands for its latest results. The
    CSV file has a row for each replicate. The summary is of the n that converged and could
    identify the parameter.
    """
    fit, path = saved_fit(result)
    out = output_path(out, force, path.with_name(f"{path.stem}-bootstrap.csv"))
    with connected(scheduler) as client:
        table = fit.bootstrap(client=client, **given(**options))
    _write(table, out)
    values = table[table["converged"]].iloc[:, :-3]
    summary = values.quantile([0.5, 0.025, 0.975]).set_axis(["median", "2.5%", "97.5%"]).T
    click.echo(as_text(summary.assign(se=values.std(), n=values.count())))
    _conclude(table, {"Table": out})


@_study
@click.argument("result", type=EXISTING)
@_count_option(10, "further starts")
@click.option("--factor", type=float, help="How far off a start may be.  [default: 3]")
@seed_option
def multistart(
    result: Path, scheduler: str | None, out: Path | None, force: bool, **options: Any
) -> None:
    """Fit again from starts scattered about the estimates.

    RESULT is as for bootstrap. The CSV file has a row for each start, and the best fit goes to a
    .nc file of the same name.
    """
    fit, path = saved_fit(result)
    out = output_path(out, force, path.with_name(f"{path.stem}-multistart.csv"), ".nc")
    with connected(scheduler) as client:
        table, best = fit.multistart(client=client, **given(**options))
    best.save(out.with_suffix(".nc"))
    _write(table, out)
    click.echo(as_text(table.drop(columns="message").assign(ofv=table["ofv"].map("{:.3f}".format))))
    _conclude(table, {"Table": out, "Best fit": out.with_suffix(".nc")})


@_study
@click.argument("result", type=EXISTING)
@click.option(
    "--effect",
    "typed",
    metavar="PARAMETER:COLUMN:FORM",
    multiple=True,
    help="One to try, as in CL:WT:power. The other forms are linear, exponential and categorical.",
)
@click.option("--forward", type=_P_VALUE, help="The p-value to enter.  [default: 0.05]")
@click.option("--backward", type=_P_VALUE, help="The p-value to stay.  [default: 0.01]")
def covariates(
    result: Path,
    typed: tuple[str, ...],
    scheduler: str | None,
    out: Path | None,
    force: bool,
    **levels: Any,
) -> None:
    """Search for covariate effects, forward and then backward.

    RESULT is as for bootstrap. A run file gives the defaults under [covariate_search]. The
    decisions go to a CSV file, and the final fit to a .nc file of the same name.
    """
    effects: dict[str, dict[str, list[str]]] = {}
    for text in typed:
        if len(parts := [part.strip() for part in text.split(":")]) != 3:
            raise ValueError(f"--effect {text!r} needs three parts, as in CL:WT:power.")
        effects.setdefault(parts[0], {}).setdefault(parts[1], []).append(parts[2])
    settings = open_run_file(result).search_arguments() if is_run_file(result) else {}
    settings |= given(effects=effects or None, **levels)
    if "effects" not in settings:
        raise ValueError("Name the effects to try, with --effect or under [covariate_search].")
    fit, path = saved_fit(result)
    out = output_path(out, force, path.with_name(f"{path.stem}-covariates.csv"), ".nc")
    with connected(scheduler) as client:
        table, kept, final = fit.search_covariates(client=client, **settings)
    final.save(out.with_suffix(".nc"))
    _write(table, out)
    chosen = as_text(kept, index=False) if len(kept) else "No effect was kept."
    decisions = as_text(table.drop(columns=["ofv", "message"]), index=False)
    click.echo(f"{decisions}\n\n{chosen}\n\n{final}")
    _conclude(table, {"Table": out, "Final fit": out.with_suffix(".nc")})


@_study
@click.argument("source", type=EXISTING)
@_count_option(100, "studies")
@click.option("--events", type=FILE, help="Another table of doses and times than the data.")
@click.option("--method", help="Another method than that of SOURCE.")
@click.option("--lloq", type=float, help="Censor the values below this.")
@seed_option
def sse(
    source: Path,
    method: str | None,
    scheduler: str | None,
    out: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Simulate studies and fit each, for bias, RMSE and coverage.

    The true values are those that simulate takes from SOURCE. The CSV file has a row for each
    study.
    """
    settings: dict[str, Any]
    if is_run_file(source):
        file, path = open_run_file(source), source
        problem, (initial, omega) = file.problem, file.given_values()
        settings = file.fit_arguments(method) | {"initial": initial, "omega": omega}
        del settings["uncertainty"]
    else:
        fit, path = saved_fit(source)
        problem, own = fit.problem, fit.task.settings
        settings = {"method": method or fit.method, "initial": fit.estimates, "bounds": own.bounds}
        settings |= {"use_prior": own.use_prior, **(own.options if method is None else {})}
    out = output_path(out, force, path.with_name(f"{path.stem}-sse.csv"))
    with connected(scheduler) as client:
        summary, table = problem.simulate_and_fit(client=client, **settings | given(**options))
    _write(table, out)
    click.echo(as_text(summary))
    _conclude(table, {"Table": out})


def _write(table: Any, path: Path) -> None:

    write_table(table.reset_index(drop=table.index.name is None, allow_duplicates=True), path)


def _conclude(table: Any, paths: dict[str, Path]) -> None:
    click.echo(f"\n{table['converged'].sum()} of {len(table)} fits converged.")
    click.echo("\n".join(f"{name}: {path}" for name, path in paths.items()))
    if not table["converged"].any():
        click.get_current_context().exit(Status.NOT_CONVERGED)
