"""The No-U-Turn sampler on a posterior: starts, warm-up, draws, and what continues them."""

import dataclasses
import json
import numbers
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from chi_pk.arrays import Array, whole_number
from chi_pk.densities.unconstrained import Unconstrained
from chi_pk.sampling.chains import run_chains
from chi_pk.sampling.starts import find_starts
from chi_pk.sampling.targets import FreeTarget, TransformedTarget
from chi_pk.sampling.warmup import warm_up

MAX_TREE_DEPTH = 16


class NutsRun(NamedTuple):
    draws: Array  # (n_chains, n_draws, n_parameters), as the posterior's own vectors
    statistics: dict[str, np.ndarray]
    state: str  # JSON: the tuning, the chains' last points and the generator


@dataclasses.dataclass(frozen=True)
class NUTS:
    """The No-U-Turn sampler, with all chains in one batch. It finds its own starts and warms up.

    Give the class, or an instance with other settings, to ``SamplingController.set_sampler``.

    Attributes:
        target_accept: The mean acceptance that the step size is tuned to. Higher values give
            smaller steps and fewer divergences. The warm-up raises it if it meets any.
        max_tree_depth: A trajectory has at most 2 to this power steps.
        n_warmup: The least number of warm-up draws a chain. The warm-up otherwise sets its own
            length.
    """

    target_accept: float = 0.87
    max_tree_depth: int = 10
    n_warmup: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.target_accept, numbers.Real) and 0 < self.target_accept < 1):
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")
        if self.max_tree_depth not in range(1, MAX_TREE_DEPTH + 1):
            raise ValueError(
                f"max_tree_depth must be 1 to {MAX_TREE_DEPTH}, not {self.max_tree_depth!r}."
            )
        whole_number(self.n_warmup, "n_warmup", 0)

    def _run(
        self,
        log_posterior: Any,
        n_chains: int,
        n_draws: int,
        rng: np.random.Generator,
        transform: Any = None,
    ) -> NutsRun:
        if not log_posterior._differentiable:
            raise ValueError(
                "NUTS needs gradients, which this posterior does not give. "
                "Choose a sampler that needs none, such as pints.HaarioBardenetACMC."
            )
        target, starts = _target_and_starts(log_posterior, n_chains, rng, transform)
        with tqdm(desc="Warming up", unit=" draws", leave=False, disable=None) as bar:
            target, (tuning, positions) = warm_up(
                target,
                starts,
                rng,
                bar.update,
                self.target_accept,
                int(self.max_tree_depth),
                self.n_warmup,
            )
        with tqdm(desc="Sampling", total=n_draws, unit=" draws", leave=False, disable=None) as bar:
            draws, statistics, _ = run_chains(
                target.values_and_gradients, tuning, positions, n_draws, rng, bar.update
            )
        state = {
            "settings": dataclasses.asdict(self),
            "step_size": tuning.step_size,
            "caution": tuning.caution._asdict(),
            "metric": tuning.metric.factors._asdict(),
            "weights": target.free.weights if transform is None else None,
            "positions": draws[:, -1],
            "generator": rng.bit_generator.state,
        }
        text = json.dumps(state, default=lambda array: array.tolist())
        for chain in draws:
            chain[:] = target.to_model(chain)
        return NutsRun(draws, statistics, text)


def _target_and_starts(
    log_posterior: Any, n_chains: int, rng: np.random.Generator, transform: Any
) -> tuple[Any, Array]:
    # Half centred, a poor start can neither collapse into a funnel's neck nor lock the population.
    free = Unconstrained(log_posterior).recentred(0.5)
    starts = find_starts(log_posterior, free, n_chains, rng)
    if transform is None:
        return FreeTarget(free), starts
    target = TransformedTarget(log_posterior, transform)
    return target, target.to_search(free.to_model(starts))
