"""How likely a patient is to stay in a target range, under each of some regimens."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chi_pk.data.regimen import Regimen
from chi_pk.posteriors.drawn_subjects import DrawnSubjects, Posterior
from chi_pk.posteriors.forecasting import given_levels
from chi_pk.posteriors.generating import exposure
from chi_pk.prediction.exposure import QUANTITIES, checked_range, dosing_window
from chi_pk.prediction.known_subjects import named_regimens

TARGETS = [name for name in QUANTITIES if name != "half_life"]  # which may have no value


class Question(NamedTuple):
    """A target for a variable's whole curve in a window, or for one quantity of it."""

    lower: float
    upper: float
    window: tuple[float, float] | None
    quantity: str | None
    variable: str | None

    @classmethod
    def checked(cls, target: Any, window: Any, quantity: Any, variable: Any) -> "Question":
        """From a user's arguments."""
        if quantity not in (None, *TARGETS):
            raise ValueError(f"quantity must be None or one of {TARGETS}, not {quantity!r}.")
        times = None if window is None else checked_range(window, "window")
        return cls(*checked_range(target, "target"), times, quantity, variable)

    def answer(
        self, name: Any, subjects: DrawnSubjects, rng: np.random.Generator
    ) -> dict[str, float]:
        """A row of the table."""
        lower, upper, _, quantity, variable = self
        window = dosing_window(name, subjects.likelihood.records, self.window)
        levels = [np.nextafter(lower, -np.inf), upper]  # The range includes its ends.
        found = exposure(subjects, window, variable, None if quantity else levels, rng)
        # A solver's error may take a curve that has died away a little below 0.
        slack = 1e-7 * np.abs(found["peak"].values) if lower == 0 else 0
        below = found[quantity or "minimum"].values < lower - slack
        above = found[quantity or "peak"].values > upper
        row = {"within": np.mean(~below & ~above), "below": below.mean(), "above": above.mean()}
        if quantity is None:
            inside = -np.diff(found["time_above"].values)
            row["time_within"] = inside.mean() / (window[1] - window[0])
        for shown in dict.fromkeys(["trough", "peak", "average", quantity or "average"]):
            row[shown] = np.median(found[shown].values)
        return row


def attainment(
    posterior: Posterior,
    regimens: Any,
    question: Question,
    individual: Any,
    covariates: Mapping[str, float] | None,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The result of ``problem.attainment``."""
    named = named_regimens(regimens)
    # Every regimen meets the same patients, so chance does not rank them.
    rows, seed = [], int(rng.integers(2**63))
    for name, events in named.items():
        if isinstance(events, Regimen):
            events = posterior.table_of(events, individual, covariates)
        elif covariates is not None:
            raise ValueError(f"The regimen {name!r} is a table. Give it the covariates as columns.")
        subjects = posterior.subjects(events, individual, all_new=individual is None)
        subjects = given_levels(subjects, np.random.default_rng([seed, 1]))
        rows.append(question.answer(name, subjects, np.random.default_rng(seed)))
    return pd.DataFrame(rows, pd.Index(list(named), name="regimen", tupleize_cols=False))
