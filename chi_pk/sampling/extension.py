"""More draws for the chains of a finished NUTS run."""

from typing import Any

import numpy as np
import xarray as xr

from chi_pk.arrays import Seed
from chi_pk.sampling.compiled import Compiled
from chi_pk.sampling.dataset import DatasetLayout, divergences, statistic
from chi_pk.sampling.draws import INTERRUPTED, Journal
from chi_pk.sampling.nuts import STATE, State, draw


def extended(
    log_posterior: Any, earlier: xr.Dataset, n_draws: int, seed: Seed, journal: Journal | None
) -> xr.Dataset:
    """``earlier`` followed by ``n_draws`` more a chain. With no seed, its own seed goes on."""
    if not isinstance(earlier, xr.Dataset) or STATE not in earlier.attrs:
        raise ValueError("extend takes the xarray.Dataset of a NUTS run, with its attrs.")
    state, layout = State.read(earlier.attrs[STATE]), DatasetLayout(log_posterior)
    if state.weights is None or any(v.attrs.get("holds") == "eta" for v in earlier.values()):
        raise ValueError("Only a run that holds no η, and had no transform, can be extended.")
    if not np.array_equal(earlier.indexes.get("chain", ()), np.arange(len(state.positions))):
        raise ValueError("A run is extended whole. Give it with all its chains, in their order.")
    free = Compiled(log_posterior.loosened())
    if (free.n_parameters, len(free.weights)) != (state.positions.shape[1], len(state.weights)):
        raise _other_problem()
    target = state.target(free)
    last = layout.dataset(target.to_model(state.positions)[:, None], {}, {}, as_psi=True)
    values = target.values_and_gradients(state.positions)[0]
    names = [
        (list(own.data_vars), list(own.indexes.get("individual", ()))) for own in (last, earlier)
    ]
    if not (names[0] == names[1] and np.allclose(values, statistic(earlier, "lp")[:, -1], 0, 1e-3)):
        raise _other_problem()

    rng = np.random.default_rng([state.seed, *_entropy(seed)])
    later = layout.dataset(*draw(target, state, n_draws, rng, journal), as_psi=True)
    later["draw"] = later["draw"] + int(earlier["draw"][-1]) + 1
    posterior = xr.concat([earlier, later], "draw", coords="minimal", join="exact")
    posterior.attrs.pop(INTERRUPTED, None)
    posterior.attrs |= later.attrs | divergences(statistic(posterior, "diverging"))
    return posterior


def _entropy(seed: Seed) -> list[int]:
    return [] if seed is None else [int(np.random.default_rng(seed).integers(2**63))]


def _other_problem() -> ValueError:
    return ValueError(
        "The run cannot be extended: its last draws do not belong to this posterior. Use the "
        "model, data and priors that made it, and keep its variables and last draws."
    )
