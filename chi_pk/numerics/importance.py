"""Importance sampling of each subject's effects, from Gaussians and from the population."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from chi_pk.arrays import LOG_SQRT_2PI, Array
from chi_pk.numerics.matrices import by_subject, outer, products, squares, times

# Draws come from a Gaussian fitted to the subject, from a wider one, and from the population. The
# last two bound the weights where the first misses a tail or a second mode.
WIDE = 3.0  # the wider one's variance is greater by this over √k
BLOCK = (88, 32, 8)
MOST_PILOTS = 4
SETTLED = 0.2  # how far a pilot may move the Gaussians, as a mean of twice the divergence


class Gaussians(NamedTuple):
    """A Gaussian for each subject's effects: z = mean + root·ε."""

    mean: Array  # (n_ids, k), or that for each draw
    root: Array  # (n_ids or 1, k, k)

    def at(self, noise: Array) -> Array:
        """z for ``(n_draws, n_ids, k)`` ε."""
        return self.mean + by_subject(self.root, noise)

    def log_densities(self, z: Array, widths: Sequence[float]) -> list[Array]:
        """``(n_draws, n_ids)`` for each factor by which the Gaussians are widened."""
        distance = squares(by_subject(np.linalg.inv(self.root).astype(float), z - self.mean))
        k, volume = z.shape[2], np.linalg.slogdet(self.root)[1]
        return [-distance / (2 * w**2) - volume - k * (np.log(w) + LOG_SQRT_2PI) for w in widths]


class Importance:
    """Weighted draws from ``log_joint(z)``, which is ``(n_draws, n_ids)``.

    Pilot draws first move a guess at the conditional distributions towards them. The effects in
    the ``standard`` columns are standard normal in the population.

    Attributes:
        fitted: The improved guess.
        best: Each subject's likeliest pilot draw.
    """

    def __init__(
        self,
        log_joint: Callable[[Array], Array],
        guess: Gaussians,
        standard: list[int],
        rng: np.random.Generator,
    ):
        self._log_joint, self.fitted, self._standard, self._rng = log_joint, guess, standard, rng
        for _ in range(MOST_PILOTS):
            z, values, log_weights = self.draw(BLOCK)
            if self._refit(z, log_weights) < SETTLED:
                break
        self.best = z[values.argmax(0), np.arange(z.shape[1])]

    def draw(self, counts: Sequence[int]) -> tuple[Array, Array, Array]:
        """z, ``log_joint`` and log-weights, for even numbers of draws from the three sources."""
        mean, root = self.fitted
        # For effects that are not standardised, the subjects give the population's scale.
        centre, sd = mean.mean(0), np.sqrt(mean.var(0) + squares(root).mean(0))
        centre[self._standard], sd[self._standard] = 0, 1
        population = Gaussians(centre, np.diag(sd)[None])
        near, wide, far = (normal_points(n, self._rng.random((*mean.shape, 2))) for n in counts)
        width = (1 + WIDE / mean.shape[1] ** 0.5) ** 0.5
        own = self.fitted.at(np.concatenate([near, width * wide]))
        z = np.concatenate([own, centre + sd * far])
        sources = self.fitted.log_densities(z, [1, width]) + population.log_densities(z, [1])
        values = self._log_joint(z)
        return z, values, values - log_mixture(sources, counts)

    def _refit(self, z: Array, log_weights: Array) -> float:
        """Move towards the weighted draws, as far as that is no noise (James and Stein, 1961)."""
        (mean, root), k = self.fitted, z.shape[2]
        weights = np.nan_to_num(np.exp(log_weights - log_mean(log_weights))) / len(z)
        away = by_subject(np.linalg.inv(root).astype(float), z - mean)
        weighted = weights[..., None] * away
        shift = weighted.sum(0)
        change = products(weighted, away) - outer(shift, shift) - np.eye(k)
        sizes = np.array([squares(shift), squares(change).sum(1) / 2]) + 1e-300
        lengths = squares(away)
        noise = (weights**2 * np.array([2 * lengths, lengths**2 + k])).sum(1)  # twice, to be sure
        # A few draws must not make it singular.
        trust = np.maximum(1 - noise / sizes, 0) * weights.sum(0) / (1 + 4 * squares(weights.T))
        factor = np.linalg.cholesky(np.eye(k) + trust[1, :, None, None] * change)
        self.fitted = Gaussians(mean + times(root, trust[0, :, None] * shift), root @ factor)
        return float(np.sum(trust**2 * sizes) / len(mean))


def log_mixture(log_densities: Sequence[Array], shares: Sequence[float]) -> Array:
    """The log-density of a mixture, from those of its parts. The shares may have any sum."""
    return log_mean(np.log(np.array(shares) / np.mean(shares))[:, None, None] + log_densities)


def log_mean(logs: Array) -> Array:
    """The logarithm of the mean of exponentials, along the first axis."""
    top = np.nan_to_num(logs.max(0), neginf=0)
    return top + np.log(np.exp(logs - top).mean(0))


def normal_points(n: int, shifts: Array) -> Array:
    """``(n, n_ids, k)`` evenly spread standard normal points, in pairs of opposite sign.

    They are a Kronecker sequence under the Box-Muller map. With uniform ``shifts``
    ``(n_ids, k, 2)``, each point is exactly normal.
    """
    k = shifts.shape[1]
    n_pairs = (k + 1) // 2
    numbers = np.arange(2, 24 * k + 24)
    primes = numbers[(numbers[:, None] % numbers == 0).sum(1) == 1]
    steps = np.sqrt(primes[: 2 * n_pairs]).reshape(2, n_pairs)
    steps[0, 0] = 2 / n
    uniform = np.arange(n // 2)[:, None, None, None] * steps + shifts[:, :n_pairs].mT
    uniform -= np.floor(uniform)
    radius, angle = np.sqrt(-2 * np.log1p(-uniform[:, :, 0])), 2 * np.pi * uniform[:, :, 1]
    half = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], 2)[..., :k]
    return np.concatenate([half, -half])
