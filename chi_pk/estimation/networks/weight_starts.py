"""Weights to start from: seeded draws, in units found from the model and the data."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.weight_scales import InputProbe, Scaling, Units, input_units
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.weights import Network

DECADES = 10.0 ** np.arange(-12, 13)
FELT = 0.1  # An output's unit is the size at which its draws move the predictions by this share.
N_PROBED = 8  # draws
# The penalty on one weight of the size that its unit calls for, from which a fit suffers. Further
# layers can make up for a small first one.
OVERWHELMING, RESTRICTIVE = 3e3, 300.0


def drawn(network: Network, n: int, rng: np.random.Generator) -> Array:
    """``(n, n_weights)`` for inputs and outputs of size 1. The first are the network's own."""
    mlp = network.mlp
    draws = [mlp.draw_weights(np.random.default_rng(mlp.seed))]
    for _ in range(n - 1):
        draws.append(weights := mlp.draw_weights(rng))
        # Units that bend at different places, some of them sharply.
        for depth, layer in enumerate(mlp.layers(weights)[:-1]):
            if mlp.bias:
                layer[:, -1] = rng.normal(0, 0.5, len(layer))
            layer *= 1 if depth else rng.uniform(1, 3)
    return np.array(draws)


def silent(likelihood: Likelihood, theta: Array, level: float) -> Array:
    """θ in which the weights that are NaN make each network's outputs this level, if they can."""
    filled = theta.copy()
    for network in likelihood.weights.networks:
        weights = drawn(network, 1, np.random.default_rng(0))[0]
        last = network.mlp.layers(weights)[-1]
        last[:] = 0.0
        last[:, network.mlp.sizes[-2] :] = level
        network.put(filled, weights)
    return np.where(np.isnan(theta), filled, theta)


def _rounded(value: float) -> str:
    return f"{float(f'{value:.1g}'):g}"


def _neutral(likelihood: Likelihood, theta: Array) -> Array:
    """With outputs of 0 or, if that gives no predictions, of the size that fits best."""
    bottom = likelihood.flat.sample(
        silent(likelihood, theta, 0.0)[None], np.random.default_rng(0)
    ).bottom

    def predictions(level: float) -> Array:
        psi = likelihood.flat.evaluate(silent(likelihood, theta, level)[None], bottom).psi
        return likelihood.subjects.simulate(psi).values[0, likelihood.subjects.observed]

    if np.isfinite(predictions(0.0)).all():
        return silent(likelihood, theta, 0.0)
    y, levels = likelihood.subjects.observations.values, DECADES[9:-9]
    c = np.abs(y).mean() or 1.0
    misfits = [np.abs(np.arcsinh(predictions(own) / c) - np.arcsinh(y / c)).sum() for own in levels]
    return silent(likelihood, theta, levels[np.fmin(misfits, np.inf).argmin()])


class Starts:
    """Draws of the weights that are NaN in θ."""

    def __init__(self, likelihood: Likelihood, theta: Array):
        self._likelihood, self._missing = likelihood, np.isnan(theta)
        self._subjects = subjects = likelihood.subjects
        self._theta = theta = _neutral(likelihood, theta)
        self._networks, rng = likelihood.weights.networks, np.random.default_rng(0)
        self._draws = [drawn(network, N_PROBED, rng) for network in self._networks]
        self._bottom = likelihood.flat.sample(np.tile(theta, (N_PROBED, 1)), rng).bottom
        self.units = [
            Units(np.zeros(mlp.sizes[0]), np.ones(mlp.sizes[0]), np.zeros(mlp.sizes[-1]))
            for _, mlp, *_ in self._networks
        ]
        self._levels = np.ones(subjects.schedule.n_samples)
        for channel in subjects.channels:
            if channel.continuous:
                self._levels[channel.columns] = np.sqrt(np.square(channel.y).mean()) or 1.0
        # Outputs move states, which are inputs, and some outputs are felt only through others.
        probe = InputProbe(likelihood.subjects)
        self._direct: list[Array] = []
        for felt in (FELT, FELT / 5):
            self._measure_inputs(probe)
            for units in self.units:
                for output in np.flatnonzero(units.sizes == 0).tolist():
                    self._measure_output(units.sizes, output, felt)
            self._direct = self._direct or [units.sizes / 5 for units in self.units]
        for units in self.units:
            units.sizes[units.sizes == 0] = units.sizes.max() or 1.0

    @property
    def notes(self) -> list[str]:
        """A sentence for each input or output whose unit makes the penalty overwhelming."""
        notes = []
        for (name, mlp, *_), units, sizes in zip(
            self._networks, self.units, self._direct, strict=True
        ):
            l2 = mlp.l2 or 0.0
            for i in np.flatnonzero(l2 / units.spreads**2 > OVERWHELMING):
                notes.append(
                    f"Input {i} of {name} varies by only {units.spreads[i]:.1g}, so the penalty "
                    f"will mute it. Multiply it by {_rounded(1 / units.spreads[i])}, or lower l2."
                )
            for i in np.flatnonzero(mlp.regularise_output * l2 * sizes**2 > RESTRICTIVE):
                notes.append(
                    f"Output {i} of {name} must reach about {_rounded(sizes[i])}, which the "
                    "penalty will not allow. Multiply it by that, or set regularise_output=False."
                )
        return notes

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """``(n, P)`` θ."""
        return self._thetas([drawn(network, n, rng) for network in self._networks])

    def _thetas(self, draws: list[Array]) -> Array:
        u = np.zeros((len(draws[0]), len(self._theta)))
        levels = np.zeros(len(self._theta))
        for network, weights in zip(self._networks, draws, strict=True):
            network.put(u, weights)
            own = np.zeros(network.mlp.n_weights)
            network.mlp.layers(own)[-1][:] = network.mlp.layers(network.weights(self._theta))[-1]
            network.put(levels, own)
        x = Scaling(self._likelihood, self.units, np.ones(len(levels))).to_x(u)
        return np.where(self._missing, x + levels, self._theta)

    def _psi(self) -> Array:
        return self._likelihood.flat.evaluate(self._thetas(self._draws), self._bottom).psi

    def _measure_inputs(self, probe: InputProbe) -> None:
        inputs = probe(self._psi())
        for network, units in zip(self._networks, self.units, strict=True):
            units.centres[:], units.spreads[:] = input_units(network, inputs)

    def _measure_output(self, sizes: Array, output: int, felt: float) -> None:
        """Raise its size until it is felt, or is felt no further. It stays 0 if it never is."""
        base, before = self._subjects.simulate(self._psi()).values, 0.0
        for size in DECADES:
            sizes[output] = size
            moved = (self._subjects.simulate(self._psi()).values - base) / self._levels
            change = np.median(np.fmin(np.sqrt(np.square(moved).mean(1)), np.inf))
            if change > felt:
                sizes[output] *= max(felt / change, 0.1)
                return
            if before > 1e-4 and change < 3 * before:
                sizes[output] /= 10
                return
            if size >= 1 and not change:
                break
            before = change
        sizes[output] = 0.0
