"""Zero-order absorption for doses that are recorded as plain ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from chi_pk.data.protocol import BOLUS_DURATION
from chi_pk.data.schedule import MODELLED_DURATION, Schedule
from chi_pk.kernel.simulator import KernelSimulator
from chi_pk.models.mechanistic.compiled import PKPDModel


class ZeroOrderModel(PKPDModel):
    """A model whose duration applies to every bolus into its state, as if ``RATE`` were -2.

    An oral dose's record has no rate, and would otherwise act as an intravenous bolus.
    """

    def _kernel_simulator(
        self, schedule: Schedule, fixed: Mapping[int, float], all_outputs: bool = False
    ) -> KernelSimulator:
        doses = schedule.doses.copy()
        is_bolus = (doses["duration"] == 0) | np.isclose(doses["duration"], BOLUS_DURATION)
        absorbed = np.isin(doses["state"], list(self._modelled_infusions()["duration"]))
        absorbed &= is_bolus & (doses["rate"] == 0)
        doses["rate"][absorbed], doses["duration"][absorbed] = MODELLED_DURATION, 0
        return super()._kernel_simulator(replace(schedule, doses=doses), fixed, all_outputs)
