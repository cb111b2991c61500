"""Penalties that a fit chooses, which do not depend on the units of inputs and outputs."""

from dataclasses import replace

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.methods import FOCEI
from chi_pk.estimation.networks.weight_starts import Starts
from chi_pk.estimation.search import Search
from chi_pk.estimation.task import Task
from chi_pk.estimation.weight_scales import Scaling
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.weights import Network
from chi_pk.symbolic.expressions import reached
from chi_pk.symbolic.network_calls import calls_of

BIAS_PRECISION = 1.0


def inputs_read(likelihood: Likelihood) -> list[tuple[Network, set[str]]]:
    """Each network that has hidden layers and free weights, with the names behind its inputs."""
    description = likelihood.submodels.dynamics.description
    assert description is not None
    calls = calls_of(description)
    return [
        (
            own,
            set(reached([tree for call in calls[own.name] for tree in call], description.derived)),
        )
        for own in likelihood.weights.networks
        if own.mlp.sizes[2:] and own.places.max() >= 0
    ]


class ScaledPenalty:
    """On the weights of some networks, as they act between inputs and outputs of size 1.

    Attributes:
        mask: Which θ are their weights.
        starts: Draws of those, and of any other weights that are NaN in θ.
    """

    @np.errstate(all="ignore")
    def __init__(self, task: Task, networks: list[Network], theta: Array):
        self._task, likelihood = task, task.fitted
        self.mask, penalised = np.zeros((2, len(theta)), bool)
        for network in networks:
            network.put(self.mask, np.ones(network.mlp.n_weights, bool))
            network.put(penalised, network.mlp.replace(regularise_output=True).penalised())
        self.starts = Starts(likelihood, np.where(self.mask, np.nan, theta))
        units = Scaling(likelihood, self.starts.units, np.ones(len(theta))).to_x(np.eye(len(theta)))
        self._units = units[self.mask]
        self._l2 = {
            likelihood.names[i]: float(units[i, i]) ** -2 for i in np.flatnonzero(penalised)
        }

    def task(self, strength: float) -> Task:
        """The task with this penalty, where that is stronger than the one that it has."""
        settings = self._task.settings
        l2 = {**settings.penalty, **{name: strength * own for name, own in self._l2.items()}}
        return Task.of(self._task.likelihood, replace(settings, penalty=l2))

    @np.errstate(all="ignore")
    def n_effective(self, likelihood: Likelihood, theta: Array, z: Array) -> float:
        """How many of the weights the data determine, and not the penalty (MacKay, 1992)."""
        search = Search(FOCEI.objective(likelihood.under(prior=None)), theta)
        information = self._units @ search.information_at_start(z) @ self._units.T
        precisions = 2 * self._units**2 @ likelihood.weights.l2
        sds = np.where(precisions > 0, precisions, BIAS_PRECISION) ** -0.5
        spectrum = np.linalg.eigvalsh(sds[:, None] * information * sds)
        return float(np.sum(1 - 1 / (1 + np.maximum(spectrum, 0))))
