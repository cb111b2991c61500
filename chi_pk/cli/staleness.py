"""Whether a run file still describes the result that it once gave."""

import warnings
from pathlib import Path
from typing import Any

from chi_pk.cli.outcomes import Fitted, Outcome, Sampled
from chi_pk.estimation.fitting import with_second_stage
from chi_pk.estimation.task import Task
from chi_pk.formats.netcdf import to_json
from chi_pk.formats.plain_models import plain_model
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model import edits
from chi_pk.model.model import Model
from chi_pk.posteriors.matching import difference
from chi_pk.run_files.reader import RunFile


def current(outcome: Outcome, file: RunFile, saved: Path) -> Outcome:
    """The saved result on the run file's table, which has all columns. A stale one is refused."""
    if change := _change(outcome, file, saved.with_name(file.copy_name)):
        raise ValueError(
            f"The latest results of {file.path} are out of date: it now differs in its {change}. "
            f"Repeat chi-pk run, or name the folder {saved.parent} to use them as they are."
        )
    if isinstance(outcome, Sampled):
        return Sampled(outcome.posterior, file.problem)
    fit = outcome.fit
    likelihood = Likelihood(fit.likelihood.model, file.problem.likelihood().study)
    fit = fit.refitted(Task.of(likelihood, fit.task.settings), fit.estimate)
    return Fitted(fit.with_units(dict.fromkeys(fit.units) | file.problem.units), file.uncertainty)


def _change(outcome: Outcome, file: RunFile, copy: Path) -> str | None:
    now = file.problem.likelihood()
    # The copy has the file's own settings, where the result has those of --method and --seed.
    if not copy.is_file() or _settings(file.with_method_of(copy)) != _settings(file):
        return "settings"
    if isinstance(outcome, Sampled):
        before, uses_priors = outcome.problem.likelihood(), True
    else:
        before, settings = outcome.fit.likelihood, outcome.fit.task.settings
        uses_priors = settings.use_prior
        if settings.method.is_naive and now.flat.n_hierarchical_dim:
            now = Likelihood(edits.without_variability(now.model), now.study)
        if settings.method.by_subject and now.model.from_components and not now.model.terms:
            model = (
                with_second_stage(now, outcome.fit.estimate) if before.model.terms else now.model
            )
            now = Likelihood(model, now.study)
    if part := difference(now, before.model, before.study):
        return part
    old, new = (_course(own.model, uses_priors) for own in (before, now))
    return next((part for part in new if old[part] != new[part]), None)


def _settings(file: RunFile) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # The run has given them.
        given = file.sample_arguments() if "sample" in file.sections else file.fit_arguments()
    return given | {"uncertainty": None, "steps": file.steps}


def _course(model: Model, uses_priors: bool) -> dict[str, Any]:
    """What decides a run's numbers, though not their meaning."""
    return {
        "parameters": model.estimate_names,
        "starts or bounds": [(own.value, own.lower, own.upper) for own in model.parameters],
        "population model": [term.centred for term in model.terms],
        "solver": getattr(model.dynamics, "settings", None),
        "priors": uses_priors and to_json(plain_model(model)["priors"]),
    }
