"""The estimation methods by name."""

import importlib
import inspect
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Seed
from chi_pk.estimation import fo, foce, focei, laplace, pooled, reverse, search
from chi_pk.estimation.cohort import Dimensions
from chi_pk.estimation.mixed_model import MixedModel
from chi_pk.estimation.objective import Method, Objective
from chi_pk.estimation.quadrature import Quadrature, default_nodes
from chi_pk.estimation.result import Estimate, Monitor
from chi_pk.models.error.looping import LoopingChannel

STOCHASTIC = ("saem", "vem")
CONDITIONAL = ("foce", "focei", "laplace", "agq")
METHODS = ("naive_pooled", "fo", *CONDITIONAL, *STOCHASTIC)
MOST_EFFECTS_ON_A_GRID = 4  # when the method does not ask for one


def estimate(
    model: MixedModel,
    method: str,
    theta: ArrayLike,
    max_iterations: int | None = None,
    seed: Seed = None,
    monitor: Monitor | None = None,
    may_give_up: bool = False,
    **options: Any,
) -> Estimate:
    """Fit a model from the start θ. Without random effects, every method is the pooled fit."""
    check(model, method)
    start, monitor = model.checked(theta), monitor or Monitor(display=False)
    if max_iterations is not None and not max_iterations >= 0:
        raise ValueError(f"max_iterations is {max_iterations}. Give 0 or more, or None.")
    if method in STOCHASTIC and model.random_dims:
        module, rng = (
            importlib.import_module(f"{__package__}.{method}"),
            np.random.default_rng(seed),
        )
        _refuse_unknown(method, options, inspect.unwrap(module.estimate).__kwdefaults__)
        result = module.estimate(model, start, max_iterations, rng, monitor, **options)
    else:
        own, highest = objective(model, method, **options), options.get("highest_modes", False)
        result = search.estimate(own, start, max_iterations, monitor, may_give_up, highest)
    result.history = monitor.history
    return result


def objective(model: MixedModel, method: str, **options: Any) -> Objective:
    """A method's -2 log L. The stochastic ones have quadrature, or with many effects Laplace."""
    if method in STOCHASTIC:
        method, options = "agq" if model.n_effects <= MOST_EFFECTS_ON_A_GRID else "laplace", {}
    check(model, method)
    known = ["n_nodes"] * (method == "agq") + ["highest_modes"] * (method in CONDITIONAL)
    _refuse_unknown(method, options, known)
    if not model.random_dims:
        return Objective(model, Method(pooled.marginal, is_conditional=False))
    if method == "agq":
        n_nodes = options.get("n_nodes", default_nodes(model.n_effects))
        return Objective(model, _conditional(model, Quadrature(n_nodes, model.n_effects)))
    chosen = {
        "fo": Method(fo.marginal, is_conditional=False),
        "foce": Method(foce.marginal, cohort=foce.HeldCohort),
        "focei": _conditional(model, focei.marginal),
        "laplace": _conditional(model, laplace.marginal),
    }
    return Objective(model, chosen[method])


def check(model: MixedModel, method: str) -> None:
    """Refuse a method that cannot serve the model, and say which ones can."""
    if method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if reason := _obstacle(model, method):
        others = ", ".join(f'"{other}"' for other in METHODS if not _obstacle(model, other))
        raise ValueError(f'The method "{method}" {reason}. These can fit this model: {others}.')


def _conditional(model: MixedModel, marginal: Any) -> Method:
    if model.subjects.prefers_reverse:
        return Method(reverse.in_reverse(marginal), cohort=reverse.ReverseCohort)
    return Method(marginal)


def _refuse_unknown(method: str, options: Collection[str], known: Collection[str]) -> None:
    if unknown := sorted(set(options) - set(known)):
        others = f" It has {', '.join(known)}." if known else ""
        raise ValueError(f'The method "{method}" has no option {", ".join(unknown)}.{others}')


def _obstacle(model: MixedModel, method: str) -> str | None:
    if method == "saem" or (not model.random_dims and model.gaussian):
        return None
    if method == "naive_pooled":
        return "takes no random effects"
    if not model.gaussian:
        return "needs random effects that are normal, log-normal or logit-normal"
    channels, varying = model.subjects.channels, Dimensions(model).random_errors
    if method in ("fo", "foce"):
        if not all(channel.gaussian for channel in channels):
            return "needs Gaussian or log-normal errors, and no censoring"
        if varying:
            return "cannot let error parameters vary between subjects"
    if method == "focei" and varying and any(isinstance(c, LoopingChannel) for c in channels):
        return "cannot let the parameters of a user's error model vary between subjects"
    return None
