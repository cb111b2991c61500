"""Predictions and new observations for the samples of an event table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices, positions_of
from chi_pk.data.schedule import Schedule
from chi_pk.densities.submodels import Submodels
from chi_pk.exceptions import SimulationError
from chi_pk.models.population.flat import FlatPopulation

if TYPE_CHECKING:
    import pandas as pd

_VALUES_AT_ONCE = 1 << 18  # It bounds the memory that is needed beside the result.


class Samples(NamedTuple):
    """A table's samples, in the order that they act."""

    schedule: Schedule
    rows: Indices  # each one's position among the table's EVID 0 rows
    labels: Sequence[Any]  # each output's DVID


class Trial:
    """Models bound to some samples. Results are in the order of the samples, not of the table."""

    def __init__(
        self, submodels: Submodels, flat: FlatPopulation, samples: Samples, own_regimen: bool
    ):
        self.submodels, self.flat, self.samples = submodels, flat, samples
        self._simulator = submodels.simulator(samples.schedule, own_regimen)

    def outputs(self, psi: Array, subjects: Indices | None = None) -> Array:
        """``(B, n_samples)``: the noise-free outputs under ψ, ``(B, n_subjects, n_dim)``."""
        values, _, failure = self._simulator(psi, (), subjects)
        if failure is not None:
            raise SimulationError(failure())
        return values

    def blocks(self, thetas: Array, rng: np.random.Generator) -> Iterator[Array]:
        """New subjects and their observations for each θ, in blocks of ``(B, n_samples)``."""
        for psi, outputs in self.output_blocks(thetas, rng):
            yield self.submodels.draw(self.samples.schedule, outputs, psi, rng)

    def output_blocks(
        self, thetas: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """The same without noise: the new subjects' ψ, and their outputs."""
        schedule = self.samples.schedule
        size = max(schedule.n_samples, self.flat.n_ids * self.flat.n_dim)
        for batch in batches(len(thetas), size):
            psi = new_individuals(self.flat, thetas[batch], rng)
            yield psi, self.outputs(psi)

    def frame(self, table_rows: "pd.DataFrame", **columns: Array) -> "pd.DataFrame":
        """The table's ``ID`` and ``TIME`` with ``DVID`` and some columns by sample."""
        import pandas as pd

        schedule, rows, labels = self.samples
        given = {"DVID": pd.Series(labels).array.take(schedule.outputs), **columns}
        return pd.concat([table_rows, pd.DataFrame(given, index=rows)], axis=1).sort_index()

    def replicates(
        self, table_rows: "pd.DataFrame", n: int, blocks: Iterable[Array]
    ) -> "pd.DataFrame":
        """``REPLICATE ID TIME DVID DV``, from the ``blocks`` of ``n`` replicates."""
        import pandas as pd

        once = self.frame(table_rows)
        values, first = np.full((n, len(once)), np.nan), 0
        for block in blocks:
            values[first : first + len(block), self.samples.rows] = block
            first += len(block)
        columns = {"REPLICATE": np.repeat(np.arange(1, n + 1), len(once))}
        columns |= {name: _tiled(column, n) for name, column in once.items()}
        return pd.DataFrame({**columns, "DV": values.ravel()}, copy=False)

    def chosen(self, n: int, n_subjects: int, rng: np.random.Generator) -> Indices:
        """For each replicate, the subjects whose doses, times and covariates it takes."""
        return rng.integers(self.samples.schedule.n_subjects, size=(n, n_subjects))

    def resampled_values(self, thetas: Array, chosen: Indices, rng: np.random.Generator) -> Array:
        """The observations of new subjects who follow the chosen ones, end to end."""
        schedule, n_subjects = self.samples.schedule, chosen.shape[1]
        counts = np.diff(schedule.sample_starts)[chosen]
        values, first = np.empty(counts.sum()), 0
        for batch in batches(len(thetas), n_subjects * max(counts.max(), self.flat.n_dim)):
            own = chosen[batch]
            flat = FlatPopulation(self.flat.plan, self.flat.covariates[own], self.flat.weights)
            psi = new_individuals(flat, thetas[batch], rng).reshape(1, own.size, -1)
            outputs = self.outputs(psi, own.ravel())
            drawn = self.submodels.draw(schedule.select(own.ravel()), outputs, psi, rng)[0]
            values[first : first + len(drawn)] = drawn
            first += len(drawn)
        return values

    def resampled(self, chosen: Indices, values: Array) -> "pd.DataFrame":
        """Those as a table. ``ID`` counts a replicate's subjects, and ``SOURCE`` is the origin."""
        import pandas as pd

        (schedule, _, labels), (n, n_subjects) = self.samples, chosen.shape
        samples = positions_of(schedule.sample_starts, chosen.ravel())
        counts = np.diff(schedule.sample_starts)[chosen]
        columns = {
            "REPLICATE": np.repeat(np.arange(1, n + 1), counts.sum(axis=1)),
            "ID": np.repeat(np.tile(np.arange(1, n_subjects + 1), n), counts.ravel()),
            "TIME": schedule.sample_times[samples],
            "DVID": pd.Series(labels).array.take(schedule.outputs[samples]),
            "DV": values,
            "SOURCE": pd.Series(schedule.ids).array.take(schedule.sample_subjects[samples]),
        }
        return pd.DataFrame(columns, copy=False)


def new_individuals(flat: FlatPopulation, thetas: Array, rng: np.random.Generator) -> Array:
    """ψ of new subjects for each θ."""
    psi = flat.sample(thetas, rng).psi
    if np.isnan(psi).any():
        raise ValueError(
            "The population parameters describe no distribution for some subjects. Check that "
            "no covariate makes a standard deviation negative."
        )
    return psi


def _tiled(column: "pd.Series", n: int) -> Any:
    if isinstance(column.dtype, np.dtype):
        return np.tile(column.to_numpy(), n)
    return column.array.take(np.tile(np.arange(len(column)), n))


def batches(
    n: int, size: int, task: str = "Simulating", unit: str = "replicate"
) -> Iterator[slice]:
    """Of ``n`` items that each need ``size`` values, as many at a time as memory allows."""
    from chi_pk.progress import Progress

    step = max(_VALUES_AT_ONCE // max(size, 1), 1)
    with Progress(desc=task, total=n, unit=unit, leave=False) as bar:
        for first in range(0, n, step):
            yield slice(first, min(first + step, n))
            bar.update(min(step, n - first))
