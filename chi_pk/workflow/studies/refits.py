"""The same model fitted again: to resampled subjects, or from other starts."""

import copy
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chi_pk.arrays import Array, Indices, Seed, whole_number
from chi_pk.data.cells import key_of
from chi_pk.data.numerals import label_of
from chi_pk.estimation.quantities import SPREADS
from chi_pk.estimation.result import Estimate
from chi_pk.exceptions import ConvergenceWarning
from chi_pk.names import name_list
from chi_pk.workflow.definition.study import Study
from chi_pk.workflow.fit import Fit
from chi_pk.workflow.fits import fitting
from chi_pk.workflow.jobs.runner import Checkpoint, Runner, generator, root_seed
from chi_pk.workflow.jobs.workers import Failure
from chi_pk.workflow.problem import ProblemModellingController as Problem
from chi_pk.workflow.storage.plain_problem import estimate_from, plain_estimate, plain_problem

SAME_OPTIMUM = 0.01  # in OFV


@dataclass
class Refitting:
    """A problem and the settings of its fits."""

    problem: Problem
    settings: fitting.Settings

    def __post_init__(self) -> None:
        # A search that is cut off at its start estimates nothing.
        limit = self.settings.max_iterations or None
        self.settings = replace(self.settings, seed=None, max_iterations=limit, restarts=None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def plain(self) -> Any:
        own = {"problem": plain_problem(self.problem), "settings": vars(self.settings)}
        return self.__getstate__() | own

    @cached_property
    def task(self) -> fitting.Task:
        return fitting.Task.of(self.problem, self.settings)


def finished(estimate: Estimate) -> Estimate:
    """The estimate. A fit hands back its best point after Ctrl-C, but a study must stop."""
    if estimate.interrupted:
        raise KeyboardInterrupt
    return estimate


def searched(task: fitting.Task, start: Array, rng: np.random.Generator) -> Estimate:
    """One silent fit."""
    task = replace(task, settings=replace(task.settings, seed=rng))
    return replace(finished(task.run(start.copy(), display=False)), start=start)


def inner_start(fit: Fit) -> Array:
    """The estimates, away from a variance of 0 or a singular omega, where no gradient leads out."""
    theta, kinds = fit._theta.copy(), np.array([role.kind for role in fit._model.flat.roles])
    stuck = np.isin(fit._model.names, fit._estimate.on_boundary) & ~fit._model.bounded
    if stuck.any():
        theta[(kinds == "correlation") & ~fit._model.bounded] *= 0.8
        theta[stuck & np.isin(kinds, SPREADS)] = np.nan
    return fitting._start(fit._task, theta, {})


def replicate_table(rows: Sequence[Any], labels: Sequence[str], name: str) -> pd.DataFrame:
    """From each job's ``values``, ``ofv``, ``converged`` and ``message``, or its failure."""
    empty = {"values": np.full(len(labels), np.nan), "ofv": np.nan, "converged": False}
    rows = [
        empty | {"message": f"Failed. {row.reason}"} if isinstance(row, Failure) else row
        for row in rows
    ]
    table = pd.DataFrame([row["values"] for row in rows], columns=list(labels))
    for column in ("ofv", "converged", "message"):
        table.insert(table.shape[1], column, [row[column] for row in rows], allow_duplicates=True)
    return table.set_axis(pd.RangeIndex(1, len(rows) + 1, name=name))


def row_of(task: fitting.Task, estimate: Estimate) -> dict[str, Any]:
    """What ``replicate_table`` shows of one fit."""
    quantities = task.binding.quantities
    return {
        "values": quantities.of(estimate.theta)[quantities.order],
        "ofv": estimate.objective - task.model.n_continuous * fitting.LOG_2PI,
        "converged": bool(estimate.converged),
        "message": estimate.message,
    }


def labels_of(task: fitting.Task) -> list[str]:
    """The names of a row's values."""
    quantities = task.binding.quantities
    return [quantities.labels[index] for index in quantities.order]


def warn_of_failures(table: pd.DataFrame, what: str) -> None:
    """Say how many fits did not converge, and why the first did not."""
    if len(messages := table["message"][~table["converged"]]):
        message = f"{len(messages)} of {len(table)} {what} did not converge. {messages.iloc[0]}"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


@dataclass
class _Bootstrap(Refitting):
    start: Array
    strata: list[Indices]
    seed: int

    def __call__(self, replicate: int) -> Any:
        rng, whole = generator(self.seed, replicate), self.task.binding
        chosen = np.sort(np.concatenate([rng.choice(own, len(own)) for own in self.strata]))
        binding = copy.copy(whole)
        for name in ("flat", "quantities"):
            vars(binding).pop(name, None)
        binding.subjects = whole.subjects.select(chosen)
        binding.ids = list(binding.subjects.ids)
        binding.covariates = None if whole.covariates is None else whole.covariates[chosen]
        task = fitting.Task.of(self.problem, self.settings, binding)
        return row_of(task, searched(task, self.start, rng))


def bootstrap(
    fit: Fit, n: int, seed: Seed, client: Any, stratify: Any, checkpoint: Checkpoint
) -> pd.DataFrame:
    """The result of ``Fit.bootstrap``."""
    n, root, task = whole_number(n, "n", 1), root_seed(seed), fit._task
    if task.binding.flat.plan.of("heterogeneous"):
        raise ValueError(
            "Subjects cannot be resampled while each has a parameter of its own. Replace the "
            "HeterogeneousModel by a distribution, or use infer."
        )
    strata = _strata(task.binding.study, np.flatnonzero(task.binding.subjects.counts), stratify)
    if max(map(len, strata)) < 2:
        where = "the data have" if stratify is None else "each stratum has"
        raise ValueError(f"A bootstrap resamples subjects, and {where} only one.")
    if n_alone := sum(len(own) == 1 for own in strata):
        message = f"{n_alone} strata hold one subject, who is then in every replicate."
        warnings.warn(f"{message} The spread will be too small.", UserWarning, stacklevel=3)
    work = _Bootstrap(task.problem, task.settings, inner_start(fit), strata, root)
    with Runner(work, "Bootstrap", client, checkpoint, None if seed == root else root) as runner:
        table = replicate_table(runner.map(range(n)), labels_of(task), "replicate")
    warn_of_failures(table, "replicates")
    table.attrs["seed"] = root
    return table


def _strata(study: Study, subjects: Indices, stratify: Any) -> list[Indices]:
    if stratify is None:
        return [subjects]
    columns = [_subject_codes(study, name)[subjects] for name in name_list(stratify)]
    codes = np.unique([np.zeros(len(subjects)), *columns], axis=1, return_inverse=True)[1].ravel()
    return [subjects[codes == code] for code in range(codes.max() + 1)]


def _subject_codes(study: Study, name: str) -> Array:
    if (levels := text_levels(study, name)) is not None:
        return study.table.with_columns({name: levels[0]}).subject_values(name)
    return np.ravel(study.covariates([name]))  # type: ignore[arg-type]


def text_levels(study: Study, name: str) -> tuple[Array, list[str]] | None:
    """For a column that holds text: each row's position among its levels or NaN, and those."""
    cells, key = study.table._cells, key_of(name)
    if study.long_format is not None or key not in cells or cells.parsed(key)[1] is None:
        return None
    texts = cells.mapped(key, label_of, object)
    levels = sorted(set(texts) - {"", "."})
    codes = pd.Index(levels).get_indexer(texts)
    return np.where(codes < 0, np.nan, codes), levels


class Restarts(NamedTuple):
    """Fits from several starts.

    Attributes:
        table: A row for each start, of which 0 is the original fit: the estimates, ``ofv``,
            ``converged``, ``message``, and ``best``, which marks all that reached the best optimum.
        best: The converged fit with the lowest objective.
    """

    table: pd.DataFrame
    best: Fit


@dataclass
class _Restarting(Refitting):
    centre: Array
    factor: float
    seed: int

    def __call__(self, number: int) -> Any:
        rng, model = generator(self.seed, number), self.task.model
        start, quantities = self.centre.copy(), self.task.binding.quantities
        shifts = rng.uniform(-1, 1, len(start)) * math.log(self.factor)
        for index, role in enumerate(model.flat.roles):
            if role.kind == "mean" and quantities.link(index).name != "identity":
                start[index] += shifts[index]
            elif role.kind not in ("correlation", "effect", "other"):
                start[index] *= math.exp(shifts[index] / (2 if role.kind in SPREADS else 1))
        ends = np.clip(start, model.lower, model.upper)
        start = np.where(ends == start, start, self.centre + rng.random() * (ends - self.centre))
        return plain_estimate(searched(self.task, start, rng))


def multistart(
    fit: Fit, n: int, factor: float, seed: Seed, client: Any, checkpoint: Checkpoint
) -> Restarts:
    """The result of ``Fit.multistart``."""
    n, root, task = whole_number(n, "n", 1), root_seed(seed), fit._task
    if not 1 < factor < math.inf:
        raise ValueError(f"factor must be a number above 1, not {factor!r}.")
    work = _Restarting(task.problem, task.settings, inner_start(fit), factor, root)
    with Runner(work, "Restarts", client, checkpoint, None if seed == root else root) as runner:
        results = runner.map(range(n))
    ends = [fit._estimate, *(r if isinstance(r, Failure) else estimate_from(r) for r in results)]
    rows = [end if isinstance(end, Failure) else row_of(task, end) for end in ends]
    table = replicate_table(rows, labels_of(task), "start").rename(lambda number: number - 1)
    scores = np.array(
        [
            math.inf
            if isinstance(end, Failure)
            else end.objective - 2 * task.model.log_prior(end.theta[None])[0][0]
            for end in ends
        ]
    )
    eligible = np.where(table["converged"], scores, np.inf) if table["converged"].any() else scores
    table["best"] = eligible <= eligible.min() + SAME_OPTIMUM
    table.attrs["seed"] = root
    if scores.min() < eligible.min() - SAME_OPTIMUM or not table["converged"].any():
        message = f"Start {scores.argmin()} has the lowest objective, but did not converge."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if (number := int(table["best"].to_numpy().argmax())) == 0:
        return Restarts(table, fit)
    best = fitting.Task.of(task.problem, work.settings)
    return Restarts(table, Fit(best, estimate_from(results[number - 1])))
