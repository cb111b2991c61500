"""Typical values from the data alone: a search over many decades, then rough pooled fits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chi_pk.arrays import Array, Indices, Mask
from chi_pk.densities.subjects import SubjectLikelihoods
from chi_pk.densities.transforms import Transform
from chi_pk.estimation.newton import Minima, descend
from chi_pk.symbolic.expressions import names_in

_N_CANDIDATES, _N_POLISHED = 384, 16
_SPREADS = np.array([1.0, 2.5, 5.0])  # of the candidates' logarithms
_RIDGE = 8.0**-2  # on the logarithms: it keeps finite what a pooled fit cannot determine
_TIE = 0.2  # in -2 log L
_STEP = 1e-4


class RoughFit:
    """A pooled fit of some values that needs no error sizes.

    Continuous outputs are fitted by least squares on the scale asinh(y / c), which is logarithmic
    for large values, each with its own variance. Others are fitted by their likelihood.

    :param psi_of: From values ``(B, d)`` to ψ.
    """

    def __init__(
        self,
        subjects: SubjectLikelihoods,
        psi_of: Callable[[Array], Array],
        lower: Array,
        upper: Array,
    ):
        self._subjects, self._psi_of, self._lower, self._upper = subjects, psi_of, lower, upper
        self._signed = (lower < 0) & (upper > 0)
        self._transform = Transform(np.where(self._signed, 0.0, lower), upper, [])
        self._centre = np.zeros(len(lower))
        self._linear = np.zeros((_N_POLISHED, len(lower)), dtype=bool)
        self._units = np.ones(self._linear.shape)

    @np.errstate(all="ignore")
    def best(self, guess: Array, preferred: Mask) -> Array | None:
        """The best values found, if any give predictions. ``guess`` is NaN where there is none.

        Oral data fit equally well with absorption and elimination swapped. The usual answer has
        the larger volume, so a tie goes to large values of the ``preferred`` parameters.
        """
        centre = self._transform.release(guess[None])[0]
        self._centre = np.where(np.isfinite(centre), centre, 0.0)
        noise = np.random.default_rng(0).standard_normal((_N_CANDIDATES, len(guess)))
        noise[0] = 0
        candidates = self._centre + noise * np.resize(_SPREADS, _N_CANDIDATES)[:, None]
        scores = self._values(candidates[:, None], np.zeros(1, dtype=np.int64))[:, 0]
        scores[0] = -np.inf if np.isfinite(scores[0]) else scores[0]
        x, values = self._polished(candidates[np.argsort(scores)[:_N_POLISHED]])
        if not np.isfinite(values).any():
            return None
        tied = np.flatnonzero(values <= np.nanmin(values) + _TIE)
        sizes = np.log(np.abs(x[tied][:, preferred])).sum(1)
        near = tied[sizes >= sizes.max() - 0.05]
        return x[near[values[near].argmin()]]

    def _polished(self, starts: Array) -> tuple[Array, Array]:
        """Each start's values and misfit after a fit, without the ridge."""
        rows = np.arange(len(starts))
        first = self._descend(starts)
        x = self._natural(first.x, rows)
        value = first.value - self._ridge(first.x, rows)
        # A value that has shrunk until it hardly matters may belong on the other side of 0.
        self._linear = self._signed & (first.curvature.diagonal(0, 1, 2) < 2)
        if self._linear.any():
            self._units = x.copy()
            second = self._descend(np.where(self._linear, 1.0, first.x))
            crossed = self._natural(second.x, rows)
            own = second.value - self._ridge(second.x, rows)
            taken = (crossed * x < 0).any(1) & (own < value - 4)
            x[taken], value[taken] = crossed[taken], own[taken]
        return x, value

    def _descend(self, starts: Array) -> Minima:
        return descend(self._values, self._derivatives, starts, ~self._linear, 0.01, 40)

    def _natural(self, x: Array, rows: Indices) -> Array:
        values = self._transform.constrain(x.reshape(-1, x.shape[-1]))[0].reshape(x.shape)
        linear = np.clip(x * self._units[rows], self._lower, self._upper)
        return np.where(self._linear[rows], linear, values)

    def _ridge(self, x: Array, rows: Indices) -> Array:
        return _RIDGE * (np.square(x - self._centre) * ~self._linear[rows]).sum(-1)

    def _predict(self, x: Array, rows: Indices) -> tuple[Array, Array]:
        psi = self._psi_of(self._natural(x, rows).reshape(-1, x.shape[-1]))
        return predictions(self._subjects, psi), psi

    def _values(self, x: Array, rows: Indices) -> Array:
        values = self._misfit(*self._predict(x, rows))[0].reshape(x.shape[:2])
        return np.fmin(values + self._ridge(x, rows), np.inf)

    def _derivatives(self, x: Array, rows: Indices) -> tuple[Array, Array]:
        n, d = x.shape
        steps = _STEP * np.where(self._linear[rows], np.maximum(np.abs(x), 1), 1)
        f, psi = self._predict(x + np.eye(d + 1, d, -1)[:, None] * steps, rows)
        f = f.reshape(d + 1, n, -1)
        jacobian = (f[1:] - f[0]).transpose(1, 0, 2) / steps[..., None]
        _, slope, weight = self._misfit(f[0], psi[:n], derivatives=True)
        ridge = 2 * _RIDGE * ~self._linear[rows]
        gradient = (jacobian @ slope[..., None])[..., 0] + ridge * (x - self._centre)
        return gradient, (jacobian * weight[:, None]) @ jacobian.mT + ridge[..., None] * np.eye(d)

    def _misfit(self, f: Array, psi: Array, derivatives: bool = False) -> tuple[Array, ...]:
        """-2 log L less a constant; and each sample's slope and Gauss-Newton weight in it."""
        value, (slope, weight) = np.zeros(len(f)), np.zeros((2, *f.shape))
        for channel in self._subjects.channels:
            own, y = f[:, channel.columns], channel.y
            if getattr(channel.model, "continuous", True):
                c = 0.25 * np.abs(y).mean() or 1.0
                residuals = np.arcsinh(own / c) - np.arcsinh(y / c)
                # Limits, and data without noise, can be met exactly. The floor stops them winning.
                variance = np.square(residuals).mean(1, keepdims=True)
                variance += 1e-8 if channel.measured else 1.0
                value += len(y) * np.log(variance[:, 0])
                if derivatives:
                    stretch = 1 / np.hypot(own, c)
                    slope[:, channel.columns] = 2 * residuals * stretch / variance
                    weight[:, channel.columns] = 2 * stretch**2 / variance
                continue
            theta = self._subjects.theta(psi, channel)
            value -= 2 * channel.terms(own, *theta).sum(1)
            if derivatives:
                slope[:, channel.columns] = -2 * channel.derivatives(own, *theta)[1]
                weight[:, channel.columns] = 2 * channel.information(own, *theta)
        return value, slope, weight


def predictions(subjects: SubjectLikelihoods, psi: Array) -> Array:
    """The predictions, from the kernel with sensitivities: the fit compiles that one anyway."""
    return subjects.simulate(psi, subjects.submodels.wrt[: subjects.differentiable]).values


def read_by_outputs(model: Any) -> set[str]:
    """The parameters that the outputs' formulas read other than through a state, as volumes."""
    description = getattr(model, "_description", None)
    if description is None:
        return set()
    waiting, seen = [model._key(name) for name in model._outputs], set()
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting.extend(
                names_in(description.derived[name]) if name in description.derived else ()
            )
    pairs = zip(description.parameters, model.parameters(), strict=True)
    return {name for key, name in pairs if key in seen}
