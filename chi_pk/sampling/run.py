"""Sampling by a method's name, as ``ProblemModellingController.sample`` offers it."""

from typing import Any

import xarray as xr

from chi_pk.arrays import Seed, whole_number
from chi_pk.sampling.controller import SamplingController
from chi_pk.sampling.nuts import NUTS


def sample(
    log_posterior: Any,
    n_draws: int = 500,
    n_chains: int = 8,
    method: Any = "nuts",
    seed: Seed = None,
    **options: Any,
) -> xr.Dataset:
    """Draws in which individual-level variables hold the parameters themselves, never η.

    ``method`` is ``"nuts"``, whose settings are the ``options``, or a subclass of
    ``pints.MCMCSampler``, whose one option is ``hyperparameters``.
    """
    settings: Any = options
    if isinstance(method, str):
        if method.lower() != "nuts":
            raise ValueError(
                f"Unknown method {method!r}. Use 'nuts' or a subclass of pints.MCMCSampler."
            )
        method = NUTS
    elif method is not NUTS and not isinstance(method, NUTS):
        settings = options.pop("hyperparameters", None)
        if options:
            raise ValueError(f"PINTS's samplers take only hyperparameters, not {list(options)}.")
    controller = SamplingController(log_posterior, seed)
    controller.set_sampler(method)
    controller.set_n_runs(whole_number(n_chains, "n_chains", 1))
    return controller._run(n_draws, settings, log_to_screen=False, as_psi=True)
