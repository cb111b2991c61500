"""Priors as plain data, and back. Only classes that are listed here are ever made."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
import pints

from chi_pk.models import priors
from chi_pk.models.prior_base import Prior, Reordered
from chi_pk.workflow.storage.plain_models import OwnModels, Plain, own


def _attributes(*names: str) -> Callable[[Any], list[Any]]:
    return lambda prior: [attrgetter(name)(prior) for name in names]


# For each class, the arguments that make an equal prior. Ours also take their two bounds.
_ARGUMENTS: dict[Any, Callable[[Any], Any]] = {
    priors.Normal: attrgetter("_arguments"),
    priors.LogNormal: attrgetter("_arguments"),
    priors.StudentT: attrgetter("_shape"),
    priors.Cauchy: lambda prior: prior._shape[1:],
    priors.Gamma: lambda prior: (prior._shape[0], prior._arguments[1]),
    priors.Exponential: lambda prior: prior._arguments[1:],
    priors.Beta: attrgetter("_shape"),
    priors.Uniform: _attributes(),
    priors.LKJ: _attributes("_n_dim", "_eta"),
    pints.BetaLogPrior: _attributes("_a", "_b"),
    pints.CauchyLogPrior: _attributes("_location", "_scale"),
    pints.ExponentialLogPrior: _attributes("_rate"),
    pints.GammaLogPrior: _attributes("_a", "_b"),
    pints.GaussianLogPrior: _attributes("_mean", "_sd"),
    pints.HalfCauchyLogPrior: _attributes("_location", "_scale"),
    pints.InverseGammaLogPrior: _attributes("_a", "_b"),
    pints.LogNormalLogPrior: _attributes("_log_mean", "_scale"),
    pints.LogUniformLogPrior: _attributes("_a", "_b"),
    pints.MultivariateGaussianLogPrior: _attributes("_mean", "_cov"),
    pints.StudentTLogPrior: _attributes("_location", "_df", "_scale"),
    pints.TruncatedGaussianLogPrior: _attributes("_mean", "_sd", "_a", "_b"),
    pints.UniformLogPrior: lambda prior: (prior._boundaries.lower(), prior._boundaries.upper()),
}
PRIORS = {kind.__name__: kind for kind in _ARGUMENTS}


def plain_prior(prior: Any) -> Plain:
    """The class and its arguments, or the parts of a joint prior."""
    kind = type(prior)
    if kind is pints.ComposedLogPrior:
        return {"parts": [plain_prior(part) for part in prior._priors]}
    if kind is Reordered:
        return {"prior": plain_prior(prior.prior), "columns": prior.columns.tolist()}
    is_box = isinstance(getattr(prior, "_boundaries", None), pints.RectangularBoundaries)
    if kind not in _ARGUMENTS or (kind is pints.UniformLogPrior and not is_box):
        return own(prior)
    bounds = (prior.lower, prior.upper) if isinstance(prior, Prior) else ()
    arguments = [np.asarray(value).tolist() for value in (*_ARGUMENTS[kind](prior), *bounds)]
    return {"class": kind.__name__, "arguments": arguments}


def prior_from(plain: Plain, models: OwnModels) -> Any:
    """The inverse of ``plain_prior``."""
    if "own" in plain:
        return models.take(plain)
    if "parts" in plain:
        return pints.ComposedLogPrior(*(prior_from(part, models) for part in plain["parts"]))
    if "columns" in plain:
        return Reordered(prior_from(plain["prior"], models), plain["columns"])
    return PRIORS[plain["class"]](*plain["arguments"])
