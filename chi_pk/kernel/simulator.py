"""A compiled model, bound to a schedule."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chi_pk.arrays import Array, Indices, starts_of
from chi_pk.data.protocol import BOLUS_DURATION
from chi_pk.data.schedule import DOSE_FIELDS, MODELLED_DURATION, Schedule
from chi_pk.exceptions import DosingError, SimulationError
from chi_pk.kernel.calls import CAUSES, Fate, kernel, pack_call, pack_job
from chi_pk.kernel.solution import Solution
from chi_pk.kernel.source import Variant
from chi_pk.kernel.threads import Pace
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.system import system_of

DEFAULT_REL_TOL = 1e-8  # for each step, which keeps results within 1e-6
# The exact stepper's matrices hold states² × (1 + sensitivities) entries. Beyond this many,
# "auto" integrates instead.
_LARGEST_EXACT = 100_000


class Settings(NamedTuple):
    """How a model is solved."""

    solver: str = "auto"
    abs_tol: float | None = None
    rel_tol: float | None = None
    lanes: int = 0  # for benchmarks; 0 is as many as the processor has


class _Route(NamedTuple):
    """All that calls with one choice of sensitivities have in common."""

    variant: Variant
    run: Callable[[bytes, bytes, int, int], int]
    wrt: Indices  # among all parameters
    wrt_address: int
    pace: Pace


class KernelSimulator:
    """A ``Simulator`` that solves all rows in one kernel call.

    With ``all_outputs``, ``solve`` gives every output at each sample, not the sample's own.
    """

    def __init__(
        self,
        description: Description,
        outputs: tuple[str, ...],
        settings: Settings,
        schedule: Schedule,
        fixed: Mapping[int, float],
        all_outputs: bool = False,
    ):
        self._arguments = (description, outputs, settings, schedule, dict(fixed), all_outputs)
        self._system = system_of(description)
        self._outputs, self._settings, self._schedule = outputs, settings, schedule
        self._n_kept = len(outputs) if all_outputs else 1
        self._routes: dict[tuple[int, ...], _Route] = {}
        _check(schedule, description, len(outputs))

        indices = range(len(description.parameters))
        self._free = np.array([i for i in indices if i not in fixed], dtype=np.int64)
        columns = np.full(len(indices), -1)
        columns[self._free] = range(len(self._free))
        doses = _with_zero_order(schedule.doses, description)
        self._arrays = [  # kept, since the job points into them
            np.ascontiguousarray(array, dtype)
            for array, dtype in (
                (schedule.starts, np.int64),
                (schedule.dose_starts, np.int64),
                (schedule.sample_starts, np.int64),
                (schedule.outputs, np.int64),
                (schedule.time, np.float64),
                (schedule.evid, np.int8),
                (doses, DOSE_FIELDS),
                (schedule.covariates, np.float64),
                (columns, np.int64),
                ([fixed.get(i, 0) for i in indices], np.float64),
            )
        ]
        addresses = [array.ctypes.data for array in self._arrays]
        self._offsets_address = addresses[2]
        self._n_subjects, self._n_samples = schedule.n_subjects, schedule.n_samples
        self._job = pack_job(
            *addresses,
            schedule.locf,
            bool(doses["rate"].any() or doses["duration"].any()),
            all_outputs,
            settings.solver == "auto",
            settings.abs_tol or 0.0,
            settings.rel_tol or DEFAULT_REL_TOL,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelSimulator, self._arguments

    def __deepcopy__(self, memo: dict) -> "KernelSimulator":
        return self  # It never changes.

    def __call__(
        self, parameters: Array, wrt: tuple[int, ...] = (), subjects: Indices | None = None
    ) -> Solution:
        results, error = self.solve(parameters, wrt, subjects)
        return Solution(results[0, :, 0], results[1:, :, 0], error and partial(str, error))

    def solve(
        self, parameters: Array, wrt: tuple[int, ...] = (), subjects: Indices | None = None
    ) -> tuple[Array, SimulationError | None]:
        """Results ``(1 + len(wrt), n_batch, n_kept_outputs, n_samples)``, and the first failure."""
        route = self._routes.get(wrt) or self._route(wrt)
        parameters = np.ascontiguousarray(parameters, np.float64)
        n_batch, n_subjects, n_columns = parameters.shape
        if subjects is None:
            expected, n_samples, chosen = self._n_subjects, self._n_samples, 0
            offsets_address = self._offsets_address
        else:
            starts = self._arrays[2]
            subjects = np.arange(self._n_subjects, dtype=np.int64)[subjects]  # checks the range
            offsets = starts_of(starts[subjects + 1] - starts[subjects])
            expected, n_samples, chosen = len(subjects), int(offsets[-1]), subjects.ctypes.data
            offsets_address = offsets.ctypes.data
        if n_subjects != expected or n_columns < len(self._free):
            raise ValueError(
                f"Expected parameters of shape (n, {expected}, {len(self._free)}), "
                f"not {parameters.shape}."
            )

        n_rows = n_batch * n_subjects
        n_results = (1 + len(wrt)) * n_batch * self._n_kept * n_samples
        memory = np.empty(n_results + 2 * n_rows)
        address = memory.ctypes.data
        head = (parameters.ctypes.data, chosen, offsets_address)
        tail = (route.wrt_address, address, address + 8 * n_results)
        sizes = (n_batch, n_subjects, n_columns, len(wrt))
        work = partial(route.run, self._job, pack_call(*head, 0, *tail, *sizes))
        results = memory[:n_results].reshape(1 + len(wrt), n_batch, self._n_kept, n_samples)
        if not route.pace.run(work, n_rows):
            return results, None

        fates, times = memory[n_results:].reshape(-1, 2).T
        stiff = np.flatnonzero((fates == Fate.TOO_STIFF) | (fates == Fate.TOO_MANY_STEPS))
        if len(stiff) and self._settings.solver == "auto":
            run = kernel(self._system, route.variant._replace(stepper="stiff"))
            call = pack_call(*head, stiff.ctypes.data, *tail, *sizes)
            Pace().run(partial(run, self._job, call), len(stiff))
        if not fates.any():
            return results, None
        if (fates == Fate.OUT_OF_MEMORY).any():
            raise MemoryError("The model's solver ran out of memory.")
        row = int(np.flatnonzero(fates)[0])
        position, member = divmod(row, n_batch)
        label = self._schedule.ids[position if subjects is None else subjects[position]]
        where = "" if label is None else f" for subject {label}"
        where += f" with parameter row {member}" if n_batch > 1 else ""
        fate = Fate(int(fates[row]))
        kind = DosingError if fate >= Fate.BAD_LAG else SimulationError
        return results, kind(
            f"The simulation failed{where} at time {times[row]:g}: {CAUSES[fate]}."
        )

    def _route(self, wrt: tuple[int, ...]) -> _Route:
        system, stepper = self._system, self._settings.solver
        if not system.n_states and system.is_linear:
            stepper = "linear"
        elif stepper == "auto":
            is_small = system.n_states**2 * (1 + len(wrt)) <= _LARGEST_EXACT
            stepper = "linear" if is_small and system.is_linear else "explicit"
        steady = bool(self._schedule.doses["steady"].any())
        variant = Variant(self._outputs, stepper, bool(wrt), steady, self._settings.lanes)
        indices = self._free[list(wrt)]
        route = _Route(variant, kernel(system, variant), indices, indices.ctypes.data, Pace())
        return self._routes.setdefault(wrt, route)


def _with_zero_order(doses: np.ndarray, description: Description) -> np.ndarray:
    """Boluses into a state with a ``zero_order`` statement take its duration. So do chi's."""
    absorbs = np.array(["zero_order" in state.modifiers for state in description.states.values()])
    if not absorbs.any():
        return doses
    is_bolus = (doses["duration"] == 0) | np.isclose(doses["duration"], BOLUS_DURATION)
    chosen = absorbs[doses["state"]] & is_bolus & (doses["rate"] == 0) & (doses["amount"] > 0)
    doses = doses.copy()
    doses["rate"][chosen], doses["duration"][chosen] = MODELLED_DURATION, 0
    return doses


def _check(schedule: Schedule, description: Description, n_outputs: int) -> None:
    """The kernel trusts its indices."""
    states = schedule.doses["state"]
    if len(states) and not 0 <= states.min() <= states.max() < len(description.states):
        raise ValueError(f"A dose goes to no state: the model has {len(description.states)}.")
    outputs = schedule.outputs
    if len(outputs) and not 0 <= outputs.min() <= outputs.max() < n_outputs:
        raise ValueError(f"A sample measures no output: the model has {n_outputs}.")
    if schedule.covariates.size != len(schedule.time) * len(description.covariates):
        raise ValueError(
            f"The model reads the covariates {', '.join(description.covariates)}, "
            "so it needs an event table with these columns."
        )
