"""Markov chains over each subject's random effects, all moved as one batch."""

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.estimation.stochastic.complete_data import CompleteData, Draws
from chi_pk.numerics.matrices import by_subject, squares
from chi_pk.numerics.quasi_newton import Dense, whitened_descent

TARGET_ACCEPTANCE = 0.6
# Of the proposals, while climbing and later. Those from the population let a chain change its mode.
CLIMBING_SHARE, POPULATION_SHARE = 0.3, 0.1
LONGEST_DRIFT = 3.0  # in population SDs
N_STARTS = 12


def first_draws(data: CompleteData, theta: Array, n: int, rng: np.random.Generator) -> Draws:
    """Draws from the population that can all be solved."""
    flat, draws = data.flat, None
    for attempt in range(N_STARTS):
        z = flat.sample(np.tile(theta, (n, 1)), rng).bottom
        z[..., flat.gaussian_columns] *= np.linspace(0, 1 + attempt / 2, n)[:, None, None]
        new = data.draws(theta, z)[0]
        draws = new if draws is None else draws.where(np.isfinite(draws.values), new)
        if np.isfinite(draws.values).any(0).all():
            return without_stragglers(draws)
    assert draws is not None
    best = draws.psi[draws.values.argmax(0), np.arange(flat.n_ids)]
    cause = data.subjects.explain(best[None]) or "A density or its gradient is not finite."
    raise ValueError(f"The likelihood is 0 at the start. {cause} Give other starting values.")


def without_stragglers(draws: Draws) -> Draws:
    """Replace draws that have failed, or are far too unlikely, by their subject's best."""
    k = draws.z.shape[2]
    kept = draws.values > draws.values.max(0) - (12 + k + 2 * k**0.5)
    if kept.all():
        return draws
    best = draws.values.argmax(0), np.arange(kept.shape[1])
    return draws.where(kept, Draws._make(field[best] for field in draws))


def modes_from(
    data: CompleteData, theta: Array, starts: Array, root: Array, tolerance: float
) -> tuple[Array, Array]:
    """The conditional modes uphill of these draws, and the joint density there.

    The effects may be of any family, so the search needs only gradients. ``root`` whitens it.
    """

    def place(u: Array) -> Array:
        return starts + by_subject(root, u.reshape(starts.shape))

    def energy(u: Array) -> tuple[Array, Array]:
        draws = data.draws_in_effects(theta, place(u))
        return -draws.values.ravel(), -by_subject(root.mT, draws.d_z).reshape(u.shape)

    origin = np.zeros(starts.shape).reshape(-1, starts.shape[2])
    found = whitened_descent(
        energy, origin, Dense(*origin.shape, np.eye(origin.shape[1])), tolerance
    )
    found.run(14 + 3 * round(-np.log10(tolerance)))
    return place(found.x), -found.values.reshape(starts.shape[:2])


class Sampler:
    """Metropolis-Hastings with Langevin proposals, in the metric of each subject's curvature.

    At step size 1 a proposal is an independent draw, and exact for a Gaussian. Each subject's
    size adapts.
    """

    def __init__(self, data: CompleteData, rng: np.random.Generator):
        self._data, self._rng = data, rng
        self._log_size = np.zeros(data.flat.n_ids)
        self._standard = np.isin(np.arange(data.likelihood.n_effects), data.flat.gaussian_columns)

    def step(self, theta: Array, draws: Draws, root: Array, climbing: bool) -> Draws:
        """Move every chain once. While ``climbing``, a large gain is accepted unconditionally."""
        rng, z = self._rng, draws.z
        noise = rng.standard_normal(z.shape)
        kind, spread, luck = rng.random((3, *z.shape[:2]))
        size = np.minimum(np.exp(self._log_size + 3 * spread - 2), 1)[..., None]
        width = np.sqrt(size * (2 - size))
        move = size * self._drift(draws, root) + width * noise
        proposal = z + by_subject(root, move)
        share = CLIMBING_SHARE if climbing else POPULATION_SHARE
        anew: Mask = kind < share * self._standard.any()
        # Some draw all of their effects anew, and most only a few.
        luck_of = rng.random(z[anew].shape)
        redrawn = luck_of <= np.maximum(spread[anew] ** 2, luck_of.min(1))[:, None]
        proposal[anew] = np.where(self._standard & redrawn, noise[anew], z[anew])
        new = self._data.draws(theta, proposal)[0]

        back = (move + size * self._drift(new, root)) / width
        ratio = np.where(anew, squares(proposal) - squares(z), squares(noise) - squares(back)) / 2
        gain = new.values - draws.values
        accepted = np.log(luck) < gain + ratio
        if climbing:
            accepted |= gain > z.shape[2] + 2
        surplus = ((accepted - TARGET_ACCEPTANCE) * ~anew).sum(0) / len(z)
        self._log_size = np.clip(self._log_size + (2 if climbing else 0.5) * surplus, -20, 1.5)
        return without_stragglers(new.where(accepted, draws))

    def _drift(self, draws: Draws, root: Array) -> Array:
        """Newton's step in whitened coordinates, cut short far from the mode."""
        whitened = by_subject(root.mT, draws.d_z)
        length = np.sqrt(squares(by_subject(root[:, self._standard], whitened)))
        return whitened / np.maximum(length / LONGEST_DRIFT, 1)[..., None]
