"""The estimation methods, each as a record of what it needs and does."""

import importlib
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array, Seed
from chi_pk.estimation import search
from chi_pk.estimation.linearising import fo, foce, focei, laplace, pooled, reverse
from chi_pk.estimation.linearising.cohort import Dimensions
from chi_pk.estimation.linearising.objective import Approximation, Objective
from chi_pk.estimation.linearising.quadrature import Quadrature, default_nodes
from chi_pk.estimation.result import Estimate, Monitor
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.own_errors import LoopingChannel
from chi_pk.names import suggestion
from chi_pk.numerics.trust_region import MANY

LEADING_ITERATIONS = 100
MOST_EFFECTS_ON_A_GRID = 4  # when the method does not ask for one

Obstacle = Callable[[Likelihood], str | None]  # why a method cannot serve a model


@dataclass(frozen=True)
class Method:
    """What the rest of the package may know of a method.

    It has an ``approximation`` of the marginal likelihood, which ``search`` maximises, or else a
    ``module`` of this package with an ``estimate`` of its own that draws random numbers.
    """

    name: str
    approximation: Callable[..., Approximation] | None = None  # of a likelihood and the options
    module: str | None = None
    options: tuple[str, ...] = ()  # of the approximation
    obstacles: Sequence[Obstacle] = ()
    is_naive: bool = False  # It leaves the random effects out.
    averages: bool = False  # It fits the mean curves of subjects that were treated alike.
    by_subject: bool = False  # It fits each subject alone.
    holds_variance: bool = False  # Its modes keep each residual variance as it is at η = 0.

    @property
    def is_stochastic(self) -> bool:
        return self.module is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return method_named, (self.name,)

    def obstacle(self, likelihood: Likelihood) -> str | None:
        """Why it cannot fit a model, if that is so."""
        if likelihood.gaussian and not likelihood.random_dims:
            return None
        return next(filter(None, (test(likelihood) for test in self.obstacles)), None)

    def check(self, likelihood: Likelihood) -> None:
        """Refuse a model that it cannot serve, and say which methods can."""
        if reason := self.obstacle(likelihood):
            able = (
                own for own in METHODS.values() if not (own.by_subject or own.obstacle(likelihood))
            )
            others = ", ".join(f'"{own.name}"' for own in able if not own.averages)
            raise ValueError(
                f'The method "{self.name}" {reason}. These can fit this model: {others}.'
            )

    def estimate(
        self,
        likelihood: Likelihood,
        theta: ArrayLike,
        max_iterations: int | None = None,
        seed: Seed = None,
        monitor: Monitor | None = None,
        may_give_up: bool = False,
        **options: Any,
    ) -> Estimate:
        """Fit from the start θ. Without random effects, every method is the pooled fit."""
        self.check(likelihood)
        start, monitor = likelihood.checked(theta), monitor or Monitor(display=False)
        if max_iterations is not None and not max_iterations >= 0:
            raise ValueError(f"max_iterations is {max_iterations}. Give 0 or more, or None.")
        if self.is_stochastic and likelihood.random_dims:
            run = importlib.import_module(f"{__package__}.{self.module}").estimate
            self._refuse_unknown(options, inspect.unwrap(run).__kwdefaults__)
            rng = np.random.default_rng(seed)
            result = run(likelihood, start, max_iterations, rng, monitor, **options)
            if result.converged and (way_on := _off_crest(likelihood, result.theta)) is not None:
                other = run(likelihood, way_on, max_iterations, rng, monitor, **options)
                noise = result.monte_carlo_error + other.monte_carlo_error
                if (
                    other.interrupted
                    or other.penalised(likelihood) < result.penalised(likelihood) - noise
                ):
                    result = other
            # The search summed over any classes, and its draws may miss a mode beyond a kink.
            if likelihood.subjects.classes or (
                likelihood.gaussian and Dimensions(likelihood).has_kinks
            ):
                result.z, result.psi, *_ = self.objective(likelihood).modes(result.theta)
        else:
            own, highest = (
                self.objective(likelihood, **options),
                options.get("highest_modes"),
            )
            result = search.estimate(own, start, max_iterations, monitor, may_give_up, highest)
        result.history = monitor.history
        return result

    def objective(self, likelihood: Likelihood, **options: Any) -> Objective:
        """Its -2 log L. A stochastic method has quadrature, or with many effects Laplace's."""
        if self.is_stochastic:
            return (AGQ if likelihood.n_effects <= MOST_EFFECTS_ON_A_GRID else LAPLACE).objective(
                likelihood
            )
        self.check(likelihood)
        self._refuse_unknown(options, self.options)
        if self.approximation is None or not likelihood.random_dims:
            return Objective(likelihood, Approximation(pooled.marginal, is_conditional=False))
        options.pop("highest_modes", None)
        return Objective(likelihood, self.approximation(likelihood, **options))

    def _refuse_unknown(self, options: Collection[str], known: Collection[str]) -> None:
        if unknown := sorted(set(options) - set(known)):
            others = f" It has {', '.join(known)}." if known else ""
            raise ValueError(
                f'The method "{self.name}" has no option {", ".join(unknown)}.{others}'
            )


def method_named(name: Any) -> Method:
    """The method that a user asks for."""
    key = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    if key not in METHODS:
        known = ", ".join(METHODS)
        raise ValueError(f"{name!r} is no method. Choose among {known}.{suggestion(key, METHODS)}")
    return METHODS[key]


def _off_crest(likelihood: Likelihood, theta: Array) -> Array | None:
    """A start beyond the crest on which a stochastic method may have stopped, as FOCEI finds it."""
    if likelihood.weights or len(theta) >= MANY or FOCEI.obstacle(likelihood):
        return None
    if not search.is_on_crest(FOCEI.objective(likelihood), theta):
        return None
    return FOCEI.estimate(likelihood, theta, LEADING_ITERATIONS).theta


def _at_modes(likelihood: Likelihood, marginal: Any) -> Approximation:
    if likelihood.subjects.prefers_reverse:
        return Approximation(reverse.in_reverse(marginal), cohort=reverse.ReverseCohort)
    return Approximation(marginal)


def _on_a_grid(likelihood: Likelihood, n_nodes: int | None = None) -> Approximation:
    n = default_nodes(likelihood.n_effects) if n_nodes is None else n_nodes
    return _at_modes(likelihood, Quadrature(n, likelihood.n_effects))


def _random_effects(likelihood: Likelihood) -> str:
    return "takes no random effects"


def _other_effects(likelihood: Likelihood) -> str | None:
    reason = "needs random effects that are normal, log-normal or logit-normal"
    return None if likelihood.gaussian else reason


def _classes(likelihood: Likelihood) -> str | None:
    reason = "gives each subject one Gaussian, which cannot span the classes of a mixture"
    return reason if likelihood.model.mixture else None


def _other_errors(likelihood: Likelihood) -> str | None:
    if not all(channel.gaussian for channel in likelihood.subjects.channels):
        return "needs Gaussian or log-normal errors, and no censoring"
    reason = "cannot let error parameters vary between subjects"
    return reason if Dimensions(likelihood).random_errors else None


def _own_errors(likelihood: Likelihood) -> str | None:
    is_own = any(isinstance(channel, LoopingChannel) for channel in likelihood.subjects.channels)
    reason = "cannot let the parameters of a user's error model vary between subjects"
    return reason if is_own and Dimensions(likelihood).random_errors else None


_MODES, _LINEAR = ("highest_modes",), (_other_effects, _other_errors)

POOLED = Method("naive_pooled", obstacles=[_random_effects], is_naive=True)
AVERAGED = Method("naive_averaged", obstacles=[_random_effects], is_naive=True, averages=True)
TWO_STAGE = Method("two_stage", by_subject=True)
FO = Method("fo", lambda _: Approximation(fo.marginal, is_conditional=False), obstacles=_LINEAR)
FOCE = Method(
    "foce",
    lambda _: Approximation(foce.marginal, cohort=foce.HeldCohort),
    options=_MODES,
    obstacles=_LINEAR,
    holds_variance=True,
)
FOCEI = Method(
    "focei",
    lambda likelihood: _at_modes(likelihood, focei.marginal),
    options=_MODES,
    obstacles=(_other_effects, _own_errors),
)
LAPLACE = Method(
    "laplace",
    lambda likelihood: _at_modes(likelihood, laplace.marginal),
    options=_MODES,
    obstacles=[_other_effects],
)
AGQ = Method("agq", _on_a_grid, options=("n_nodes", *_MODES), obstacles=[_other_effects])
SAEM = Method("saem", module="stochastic.saem")
IMP = Method("imp", module="stochastic.imp")
VEM = Method("vem", module="stochastic.vem", obstacles=(_other_effects, _classes))

METHODS = {
    own.name: own
    for own in (POOLED, AVERAGED, TWO_STAGE, FO, FOCE, FOCEI, LAPLACE, AGQ, SAEM, IMP, VEM)
}
