"""From a run file to a folder of results."""

import json
import math
import os
import shlex
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import chi_pk
from chi_pk.cli.outcomes import Fitted, Outcome, Sampled
from chi_pk.cli.outputs import against, write_comparison, write_figures, write_outputs, write_own
from chi_pk.cli.result_commands import saved_fit
from chi_pk.cli.result_folders import (
    COMPARISON,
    FIGURES,
    RECORD,
    REPORT,
    SAVED,
    new_folder,
    open_run_file,
    results_of,
)
from chi_pk.cli.shared import as_text, given, say, write_table
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.face.saved import load
from chi_pk.formats import atomic
from chi_pk.formats.used_columns import without_unused
from chi_pk.run_files.reader import RunFile


def run(
    path: Path, out: Path | None, method: str | None, seed: int | None, client: Any = None
) -> Outcome | None:
    """Fit or sample, and write everything. The result is saved before anything else can fail."""
    file, wanted = open_run_file(path), (out or path.parent) / results_of(path).name
    if (task := file.task) == "simulate":
        _simulate(file, wanted, seed)
        return None
    arguments = file.fit_arguments(method) if task == "fit" else file.sample_arguments(method)
    arguments |= {} if seed is None else {"seed": seed}
    if client is not None:
        if task == "fit":
            raise ValueError("One fit is not split over a cluster. Leave out --scheduler.")
        arguments["client"] = client
    file.check_outputs()
    with file.top.blamed("report"):
        # Found now, a run file's own name stands for its run before this one.
        others = {own: saved_fit(own)[0] for own in file.report["compare"]}
        if others and task != "fit":
            raise ValueError("compare is for fits, and not for posteriors.")
    truth = file.truth()
    # The folder is made first, so that no work is done in vain.
    with new_folder(wanted) as folder:
        with file.top.blamed(task):
            outcome = _outcome(file, task, dict(arguments))
        (folder / file.copy_name).write_text(file.copy_in(folder), encoding="utf-8")
        outcome.save(folder / SAVED)
        try:
            compared = None if truth is None else against(truth, outcome.estimates)
            origin = {"seed": arguments["seed"], **_origin(path, folder, method, seed)}
            record = _write_record(folder, outcome, origin, compared)
            say(outcome.text())
            if compared is not None:
                say(f"\nAgainst the truth:\n{as_text(outcome.for_readers(compared))}")
                used = without_unused(file.problem.model, file.problem.likelihood().study)
                write_table(used.table.to_frame().drop(columns="TAD"), folder / "data.csv")
            if not outcome.interrupted:
                write_outputs(folder / REPORT, outcome, file, record, folder)
                with file.top.blamed("report"):
                    if others and isinstance(outcome, Fitted):
                        write_comparison(others | {folder: outcome.fit}, folder / COMPARISON)
                    if formats := file.report.get("figures"):
                        write_figures(folder / REPORT, folder / FIGURES, formats)
        finally:
            say(f"\nResults: {folder}")
    return outcome


def _simulate(file: Any, wanted: Path, seed: int | None) -> None:
    """A control stream that fits nothing has only its tables."""
    file.check_outputs()
    with new_folder(wanted) as folder:
        write_own([(file.copy_name, file.copy_in(folder)), *file.simulated_files(seed)], folder)
    say(f"Results: {folder}")


def _outcome(file: RunFile, task: str, arguments: dict[str, Any]) -> Outcome:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # It is printed.
        if task == "sample":
            if "extend" in arguments:
                arguments["extend"] = load(arguments["extend"])
            return Sampled(file.problem.sample(**arguments), file.problem)
        uncertainty = arguments.pop("uncertainty")
        return Fitted(file.fit(arguments), uncertainty)


def _origin(path: Path, folder: Path, method: str | None, seed: int | None) -> dict[str, str]:
    """The command that repeats the run beside its file, and the way there from the results."""
    options = (f"--{name}={own}" for name, own in given(method=method, seed=seed).items())
    name = f"./{path.name}" if path.name.startswith("-") else path.name
    origin = {"command": shlex.join(["chi-pk", "run", name, *options])}
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        origin["run_file"] = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    return origin


def _write_record(
    folder: Path, outcome: Outcome, origin: dict[str, Any], truth: pd.DataFrame | None
) -> dict[str, Any]:
    record = {"version": chi_pk.__version__, **origin, **outcome.record()}
    if truth is not None:
        record["truth"] = truth["truth"].to_dict()
        write_table(truth.rename_axis("parameter").reset_index(), folder / "truth.csv")
    text = json.dumps(_for_json(record), indent=2, allow_nan=False)
    atomic.write_file(folder / RECORD, f"{text}\n".encode(), atomic.RECORD)
    write_table(outcome.estimates.rename_axis("parameter").reset_index(), folder / "estimates.csv")
    return record


def _for_json(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
