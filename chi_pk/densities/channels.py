"""Checking observations against their error models, and sorting them into channels."""

from typing import Any

import numpy as np

from chi_pk.arrays import Indices, Mask
from chi_pk.data.observations import Observations
from chi_pk.data.schedule import SAMPLE
from chi_pk.densities.hazards import spells_of, steps_back, with_extra_samples
from chi_pk.densities.submodels import Submodels
from chi_pk.models.error import TimeToEventErrorModel, TruncatedErrorModel
from chi_pk.models.error.batch import BatchErrorModel
from chi_pk.models.error.censoring import CensoredChannel
from chi_pk.models.error.channel import Channel
from chi_pk.models.error.events import EXACT_EVENT, NO_EVENT, HazardAtEvent
from chi_pk.models.error.looping import LoopingChannel, needs_loop


class Layout:
    """The samples to simulate for some observations, and the channels that score them.

    There is a sample for each observation, at ``observed``, and one of the hazard after each
    exact event.
    """

    def __init__(self, submodels: Submodels, observations: Observations):
        self.schedule = observations.schedule
        self.observed = np.arange(self.schedule.n_samples)
        self.extra_outputs: list[str] = []
        self.steps: Indices | None = None  # back to the start of each interval of event data
        self.channels: list[Channel] = []
        events = {
            output: model
            for output, model in enumerate(submodels.error_models)
            if isinstance(model, TimeToEventErrorModel) and not needs_loop(model)
        }
        if events:
            self._add_hazards(events, len(submodels.outputs), observations)
        subjects, y = observations.schedule.sample_subjects, observations.values
        censored = observations.censoring != 0
        for output, model in enumerate(submodels.error_models):
            own = observations.schedule.outputs == output
            parameters = submodels.error_parameters[output]
            if (at := own & ~censored).any():
                kind = LoopingChannel if needs_loop(model) else Channel
                self.channels.append(
                    kind(model, parameters, self.observed[at], subjects[at], y[at])
                )
            if (at := own & censored).any():
                assert isinstance(model, BatchErrorModel)
                ends = y[at], observations.censoring[at], observations.limits[at]
                self.channels.append(
                    CensoredChannel(model, parameters, self.observed[at], subjects[at], *ends)
                )

    def _add_hazards(
        self, events: dict[int, TimeToEventErrorModel], n_outputs: int, observations: Observations
    ) -> None:
        extra = np.full(self.schedule.n_samples, -1)
        for output, model in events.items():
            if model.hazard is not None:
                exact = (self.schedule.outputs == output) & (observations.values == EXACT_EVENT)
                extra[exact] = n_outputs + len(self.extra_outputs)
                self.extra_outputs.append(model.hazard)
        self.schedule, self.observed = with_extra_samples(self.schedule, extra)
        self.steps = steps_back(self.schedule, events)
        columns = self.observed[extra >= 0] + 1
        if len(columns):
            subjects, y = self.schedule.sample_subjects[columns], np.ones(len(columns))
            self.channels.append(Channel(HazardAtEvent(), range(0), columns, subjects, y))


def describe(submodels: Submodels, observations: Observations, index: Any) -> str:
    """An observation as the start of a sentence, so that the user can find it in the data."""
    schedule = observations.schedule
    label = schedule.ids[schedule.sample_subjects[index]]
    return (
        f"The observation {observations.values[index]:g} of "
        f"{submodels.outputs[schedule.outputs[index]]} at time {schedule.sample_times[index]:g}"
        + ("" if label is None else f" (ID {label})")
    )


def check(submodels: Submodels, observations: Observations) -> None:
    """Refuse observations that no parameters could explain."""

    def refuse(wrong: Mask, reason: str) -> None:
        if wrong.any():
            raise ValueError(f"{describe(submodels, observations, wrong.argmax())} {reason}.")

    y, side = observations.values, observations.censoring
    censored = side != 0
    for output, model in enumerate(submodels.error_models):
        own, name = observations.schedule.outputs == output, type(model).__name__
        if needs_loop(model):
            refuse(own & censored, f"is censored, but {name} gives no distribution function")
            continue
        assert isinstance(model, BatchErrorModel)
        refuse(own & ~censored & ~model.accepts(y), f"does not suit {name}: give {model.support}")
        if isinstance(model, TruncatedErrorModel):
            top = np.where(side > 0, y, observations.limits)
            refuse(
                own & censored & (top <= model.get_lower()),
                f"is censored to a range that {name} excludes: give DV the limit of "
                f"quantification, or lower the bound from {model.get_lower():g}",
            )
        if isinstance(model, TimeToEventErrorModel):
            refuse(own & censored, f"has CENS, but event data say all in DV: {model.support}")
            if model.hazard is None:
                refuse(own & (y == EXACT_EVENT), f'is an exact event: use {name}(hazard="<name>")')
            schedule = observations.schedule
            opening = np.isin(np.flatnonzero(schedule.evid == SAMPLE), schedule.starts)
            refuse(
                own & opening & ((y != NO_EVENT) | (schedule.sample_times != 0)),
                "is the subject's first record, so no time at risk comes before it: "
                "add a record with EVID 2 at the time when the risk begins",
            )
            late = own.copy()
            spells = spells_of(schedule)[own]
            late[own] = np.isnan(model.end_at_first_event(y[own], spells))
            refuse(late, f"follows the subject's event: remove it, or use {name}(repeated=True)")
    if censored.any():
        refuse(censored & (side * (y - observations.limits) <= 0), "has LIMIT on the wrong side")
