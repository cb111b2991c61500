"""How likely a patient is to stay in a target range, under each of some regimens."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from chi_pk.analysis.exposure import checked_range
from chi_pk.data.regimen import Regimen
from chi_pk.workflow.drawn_subjects import DrawnSubjects, Posterior
from chi_pk.workflow.fit import Fit
from chi_pk.workflow.fit_draws import draws_of
from chi_pk.workflow.generating import QUANTITIES, exposure

if TYPE_CHECKING:
    from chi_pk.workflow.problem import ProblemModellingController as Problem

TARGETS = [name for name in QUANTITIES if name != "half_life"]  # which may have no value


class Question(NamedTuple):
    """A target for a variable's whole curve in a window, or for one quantity of it."""

    lower: float
    upper: float
    window: Any
    quantity: str | None
    variable: str | None

    @classmethod
    def checked(cls, target: Any, window: Any, quantity: Any, variable: Any) -> "Question":
        """From a user's arguments."""
        if quantity not in (None, *TARGETS):
            raise ValueError(f"quantity must be None or one of {TARGETS}, not {quantity!r}.")
        ends = checked_range(target, "target")
        return cls(*ends, checked_range(window, "window"), quantity, variable)

    def answer(self, subjects: DrawnSubjects, rng: np.random.Generator) -> dict[str, float]:
        """A row of the table."""
        lower, upper, window, quantity, variable = self
        found = exposure(subjects, window, variable, None if quantity else [lower, upper], rng)
        below = found[quantity or "minimum"].values < lower
        above = found[quantity or "peak"].values > upper
        row = {"within": np.mean(~below & ~above), "below": below.mean(), "above": above.mean()}
        if quantity is None:
            inside = -np.diff(found["time_above"].values)
            row["time_within"] = inside.mean() / (window[1] - window[0])
        for name in dict.fromkeys(["trough", "peak", "auc", quantity or "auc"]):
            row[name] = np.median(found[name].values)
        return row


def attainment(
    problem: "Problem",
    samples: xr.Dataset | Fit,
    regimens: Any,
    question: Question,
    individual: Any,
    covariates: Mapping[str, float] | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The result of ``problem.attainment``."""
    if isinstance(regimens, str | pd.DataFrame) or not isinstance(regimens, Iterable):
        regimens = [regimens]
    named = dict(regimens) if isinstance(regimens, Mapping) else dict(enumerate(regimens))
    if not named:
        raise ValueError("Give at least one regimen.")
    if isinstance(samples, Fit):
        problem, samples = samples.problem, draws_of(samples, individual, rng)
    posterior = Posterior(problem, samples, individual)
    # Every regimen meets the same patients, so chance does not rank them.
    rows, seed = [], rng.integers(2**63)
    for name, events in named.items():
        if isinstance(events, Regimen):
            events = posterior.table_of(events, individual, covariates)
        elif covariates is not None:
            raise ValueError(f"The regimen {name!r} is a table. Give it the covariates as columns.")
        subjects = posterior.subjects(events, individual, all_new=individual is None)
        rows.append(question.answer(subjects, np.random.default_rng(seed)))
    return pd.DataFrame(rows, pd.Index(list(named), name="regimen", tupleize_cols=False))
