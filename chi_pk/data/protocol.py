"""Doses to and from ``myokit.Protocol``, which chi's calls take and return."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from chi_pk.arrays import Array
from chi_pk.data.schedule import DOSE_FIELDS

if TYPE_CHECKING:
    import myokit

BOLUS_DURATION = 0.01  # A protocol holds only rates, so chi writes a bolus as this short infusion.


def doses_of(events: Iterable[Sequence[float]], state: int) -> tuple[Array, NDArray[np.void]]:
    """The times and doses of a protocol's events, each given as ``schedule``'s five arguments."""
    times, doses = [], []
    for rate, start, duration, period, multiplier in events:
        if rate and duration:
            repeats = (multiplier or np.inf) - 1 if period else 0
            times.append(start)
            doses.append((rate * duration, 0, duration, period, repeats, state, 0))
    return np.array(times, dtype=float), np.array(doses, DOSE_FIELDS)


def protocol_of(times: Array, doses: NDArray[np.void]) -> "myokit.Protocol":
    """A protocol with an event for each dose. Overlapping doses become pieces whose rates add."""
    import myokit

    if doses["steady"].any() or (doses["rate"] < 0).any():
        raise ValueError(
            "A myokit.Protocol cannot hold steady state or a modelled rate or duration."
        )
    counts = doses["repeats"].astype(int) + 1
    number = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    doses = np.repeat(doses, counts)
    starts = np.repeat(times, counts) + number * doses["interval"]
    durations = np.where(doses["duration"] > 0, doses["duration"], BOLUS_DURATION)
    np.divide(doses["amount"], doses["rate"], out=durations, where=doses["rate"] > 0)
    order = np.argsort(starts, kind="stable")
    order = order[durations[order] > 0]
    starts, durations = starts[order], durations[order]
    rates, ends = doses["amount"][order] / durations, starts + durations
    if (ends[:-1] > starts[1:]).any():  # Myokit would end the earlier event for good.
        edges = np.unique([starts, ends])
        summed = np.zeros(len(edges) - 1)
        for first, last, rate in zip(*np.searchsorted(edges, [starts, ends]), rates, strict=True):
            summed[first:last] += rate
        starts, durations, rates = (
            part[summed != 0] for part in (edges[:-1], np.diff(edges), summed)
        )
    protocol = myokit.Protocol()
    for rate, start, duration in zip(rates[::-1], starts[::-1], durations[::-1], strict=True):
        protocol.schedule(rate, start, duration)  # Latest first: Myokit searches from the head.
    return protocol
