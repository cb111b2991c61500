"""Small neural networks that equations can call."""

import math
import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Mask

ACTIVATIONS = ("tanh", "softplus", "relu")
MAX_WEIGHTS = 20_000


@dataclass(frozen=True, init=False)
class MLP:
    """A multilayer perceptron with the given layer sizes, inputs first. The last layer is linear.

    Its weights are parameters of the model, with starting values drawn from ``seed``. The penalty
    ``l2``·Σw² acts as a prior on them. It spares the biases and, unless ``regularise_output``, the
    last layer. Without ``l2`` there is none, unless a fit needs one and chooses it. Without
    ``bias`` the network maps 0 to 0, for which softplus is lowered by ln 2.
    """

    sizes: tuple[int, ...]
    activation: str
    bias: bool
    l2: float | None
    regularise_output: bool
    seed: int

    def __init__(
        self,
        *sizes: int,
        activation: str = "tanh",
        bias: bool = True,
        l2: float | None = None,
        regularise_output: bool = True,
        seed: int = 0,
    ):
        vars(self).update(
            sizes=tuple(map(operator.index, sizes)),
            activation=activation,
            bias=bool(bias),
            l2=None if l2 is None else float(l2),
            regularise_output=bool(regularise_output),
            seed=operator.index(seed),
        )
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"Give the sizes of two or more layers, each at least 1, not {sizes}.")
        if activation not in ACTIVATIONS:
            raise ValueError(f"The activation must be one of {ACTIVATIONS}, not {activation!r}.")
        if not 0 <= (self.l2 or 0) < math.inf:
            raise ValueError(f"l2 must be a number from 0, not {l2}.")
        if self.n_weights > MAX_WEIGHTS:
            raise ValueError(f"{self.n_weights:,} weights are beyond the limit of {MAX_WEIGHTS:,}.")

    def replace(self, **changes: Any) -> Self:
        """The same network with some arguments changed."""
        fields = vars(self) | changes
        return type(self)(*fields.pop("sizes"), **fields)

    @property
    def n_weights(self) -> int:
        """The number of weights, biases included."""
        return sum((before + self.bias) * after for before, after in pairwise(self.sizes))

    def weight_names(self, name: str) -> list[str]:
        """By layer and then by unit: ``nn.w1[to,from]`` for each input, then ``nn.b1[to]``."""
        return [
            f"{name}.w{layer}[{to},{source}]" if source <= before else f"{name}.b{layer}[{to}]"
            for layer, (before, after) in enumerate(pairwise(self.sizes), 1)
            for to in range(1, after + 1)
            for source in range(1, before + self.bias + 1)
        ]

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views ``(..., n_units, n_inputs + bias)`` of weights ``(..., n_weights)``."""
        views, start = [], 0
        for before, after in pairwise(self.sizes):
            end = start + (before + self.bias) * after
            views.append(weights[..., start:end].reshape(*weights.shape[:-1], after, -1))
            start = end
        return views

    def penalised(self) -> Mask:
        """Which weights the penalty covers."""
        covered = np.zeros(self.n_weights)
        for layer, before in zip(self.layers(covered), self.sizes, strict=False):
            layer[:, :before] = 1
        self.layers(covered)[-1] *= self.regularise_output
        return covered > 0

    def draw_weights(self, rng: np.random.Generator) -> Array:
        """Glorot's normal weights, biases of 0, and a last layer that starts the output small."""
        weights = np.zeros(self.n_weights)
        for layer, (before, after) in zip(self.layers(weights), pairwise(self.sizes), strict=True):
            layer[:, :before] = rng.normal(0, math.sqrt(2 / (before + after)), (after, before))
        self.layers(weights)[-1] *= 0.1
        return weights

    def __call__(self, weights: ArrayLike, inputs: ArrayLike) -> Array:
        """``(..., n, n_outputs)``, from weights ``(..., n_weights)`` and ``(n, n_inputs)``."""
        units = np.asarray(inputs, dtype=float)
        for depth, layer in enumerate(self.layers(np.asarray(weights, dtype=float))):
            if depth and self.activation == "tanh":
                units = np.tanh(units)
            elif depth and self.activation == "relu":
                units = np.maximum(units, 0)
            elif depth:
                units = np.logaddexp(units, 0) - (0 if self.bias else math.log(2))
            biases = layer[..., None, :, -1] if self.bias else 0
            units = units @ layer[..., : self.sizes[depth]].mT + biases
        return units
