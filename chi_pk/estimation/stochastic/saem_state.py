"""SAEM's two steps: simulating the effects, and moving θ."""

import math

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.stochastic.class_modes import ClassModes
from chi_pk.estimation.stochastic.complete_data import CompleteData, Draws
from chi_pk.estimation.stochastic.effect_chains import (
    Sampler,
    first_draws,
    modes_from,
    without_stragglers,
)
from chi_pk.estimation.stochastic.working_model import Frame, Score, WorkingModel
from chi_pk.numerics.importance import Gaussians, log_mean
from chi_pk.numerics.matrices import times

N_INFORMING = 4  # chains that give the curvature in one iteration; they take turns
LAG = 5  # iterations, after which a chain has forgotten the draw that gave a curvature
LONGEST_STEP = 0.7  # of the reach, in any coordinate
SOLVER_ERROR = 0.01  # in a subject's log-likelihood
N_TRIALS = 4
N_OTHER_STARTS = 3
MOST_CHANGES = 4  # of modes: chains that keep leaving the highest one have found a wider one
STEADYING = 1.0  # standard errors of the score, added to the information along each axis
DAMPINGS = np.append(0, np.logspace(-5, 8, 53))


class State:
    """θ, and chains of effects that follow their conditional distribution given it."""

    def __init__(self, data: CompleteData, n_chains: int, rng: np.random.Generator):
        self.data, self.coordinates, self._rng = data, data.coordinates, rng
        self._n_changes = 0
        self.x, self.theta = self.coordinates.start, data.start
        theta = self.theta
        self.working, self._sampler = WorkingModel(data), Sampler(data, rng)
        self._classes = ClassModes(data) if data.subjects.classes else None
        self.draws = first_draws(data, theta, n_chains, rng)
        self._radius, self._turn, self._n_moves = LONGEST_STEP, 0, 0
        self._lesson: tuple[Array, Array] | None = None
        self._step = np.zeros(len(theta))
        self._mean, self._n_means = self.draws.z.mean(0), 0
        self.relearn(1.0)
        self._at = self._frame(theta)

    def simulate(self, n_steps: int, climbing: bool) -> None:
        """The S step."""
        self.root = self.working.root(self.theta, self._at, self.draws.z)
        self.move(n_steps, climbing)
        # The gradient has mean 0 where there are no jumps, and takes the noise out of the mean.
        smooth = np.array(self.working.columns, int)[~self.working.centred]
        root, slope = self.root[:, smooth], self.draws.d_z.mean(0)[:, smooth]
        mean = self.draws.z.mean(0) + times(self.root, times(root.mT, slope))
        self._n_means = 1 if climbing else min(self._n_means + 1, 3 * LAG)
        self._mean += (mean - self._mean) / self._n_means

    def move(self, n_steps: int, climbing: bool) -> None:
        """Renew the draws."""
        for _ in range(n_steps):
            self.draws = self._sampler.step(self.theta, self.draws, self.root, climbing)
            if self._classes:
                self.draws = self._classes.jump(self.theta, self.draws, self._rng)

    def refine(self) -> bool:
        """Solve more finely if the solver's error is felt, and say whether it was."""
        if is_felt := self.data.refine(self.draws.psi[:1], SOLVER_ERROR):
            self.draws = without_stragglers(self.data.draws(self.theta, self.draws.z)[0])
        return is_felt

    def relearn(self, weight: float) -> None:
        """Update the working model without moving θ."""
        some = self._next_turn()
        information = self.data.draws_and_information(self.theta, self.draws.z[some], slice(None))
        self.working.learn(self.draws.psi[some], information[1](), weight)

    def change_modes(self) -> bool:
        """Move chains that are caught below a higher mode to it, and say whether any were."""
        if self._n_changes == MOST_CHANGES:
            return False
        flat, draws = self.data.flat, self.draws
        starts = flat.sample(np.tile(self.theta, (1 + N_OTHER_STARTS, 1)), self._rng).bottom
        subjects = np.arange(flat.n_ids)
        starts[0] = draws.z[draws.values.argmax(0), subjects]
        starts[1][:, flat.gaussian_columns] = 0
        modes, values = modes_from(self.data, self.theta, starts, self.root, 1e-2)
        caught = values.max(0) > values[0] + 1
        if caught.any():
            self._n_changes += 1
            z = np.where(caught[:, None], modes[values.argmax(0), subjects], draws.z)
            self.draws = self.data.draws(self.theta, z)[0]
            self.relearn(1.0)
            self._n_means = 0
            self.simulate(3, climbing=False)
        return bool(caught.any())

    def double(self) -> None:
        """Give each chain a twin, which soon goes its own way."""
        self.draws = Draws._make(np.concatenate([own, own]) for own in self.draws)
        self.simulate(LAG, climbing=False)

    def guess(self, x: Array) -> Gaussians:
        """Each subject's conditional distribution at an ``x`` nearby, roughly."""
        at = self._frame(theta := self.coordinates.to_theta(x))
        mean = self.working.carry(self.draws, self._at, at, self._mean[None])[0][0]
        return Gaussians(mean, self.working.root(theta, at, self.draws.z))

    def rough_objective(self) -> float:
        """-2 log L as the chains' mean energy less a Gaussian's entropy, less twice any prior."""
        entropy = np.linalg.slogdet(self.root)[1] + self.root.shape[1] / 2 * np.log(
            2 * np.pi * math.e
        )
        return -2 * float((self.draws.values.mean(0) + entropy).sum() + self._log_prior(self.theta))

    def maximise(self, score: Score, gain: float, exploring: bool, momentum: float) -> None:
        """The M step: ``gain`` times a Newton step, within a region where that can be trusted."""
        gradient = score.by_chain.mean(0)
        scales, axes = self.whitening(gradient, score)
        scores = score.by_chain @ axes
        # Where the data say little, noise must not throw θ about.
        scales = scales + STEADYING * scores.std(0) / np.sqrt(len(scores))
        dampings = DAMPINGS[:, None] * self.data.flat.n_ids
        candidates = (gain * scores.mean(0) / (scales + dampings)) @ axes.T
        candidates += momentum * self._step / (1 + DAMPINGS[:, None])
        lengths = np.abs(candidates / self.data.reach(self.x)).max(1)
        for _ in range(N_TRIALS):
            chosen = np.argmax(np.append(lengths[:-1] <= self._radius, True))
            x = self.x + candidates[chosen]
            x = np.clip(x, self.coordinates.lower, self.coordinates.upper)
            step = x - self.x
            expected = gradient @ step - step @ score.information @ step / 2
            found = self._try(x, exploring)
            if found > expected / 4 - 0.5:
                self._radius = min(2 * self._radius, LONGEST_STEP)
            else:
                self._radius = max(lengths[chosen] / 3, 1e-9)
            if self.x is x:
                self._step = step
                return
        self._step = np.zeros(len(step))

    def whitening(self, gradient: Array, score: Score) -> tuple[Array, Array]:
        """The information along its axes, one reach long. They leave out what a bound holds."""
        reach = self.data.reach(self.x)
        room = np.where(
            gradient > 0, self.coordinates.upper - self.x, self.x - self.coordinates.lower
        )
        free = np.diag(reach)[:, room > 1e-9 * reach]
        scales, turn = np.linalg.eigh(free.T @ score.information @ free)
        return np.abs(scales) + 1e-9, free @ turn

    def _try(self, x: Array, exploring: bool) -> float:
        """Move to ``x`` unless that is clearly worse. Returns the gain in log-likelihood."""
        theta, old = self.coordinates.to_theta(x), self.draws
        at = self._frame(theta)
        if not np.isfinite(at.mean.sum() + at.factor.sum()):
            return -np.inf
        z, volume = self.working.carry(old, self._at, at, np.vstack([old.z, self._mean[None]]))
        is_due = exploring or self._n_moves % LAG == 0
        some = self._next_turn() if is_due else slice(0)
        new, information = self.data.draws_and_information(theta, z[:-1], some)
        gain = float((log_mean(new.values - old.values) + volume).sum())
        gain += self._log_prior(theta) - self._log_prior(self.theta)
        if gain > -1:
            self._n_moves += 1
            if is_due:
                # A curvature that depends on the present draws would bias the control variates.
                old_lesson, self._lesson = self._lesson, (new.psi[some], information())
                lesson = self._lesson if exploring else old_lesson
                self.working.learn(*(lesson or self._lesson), 0.5 if exploring else 0.3)
            self.x, self.theta, self._at, self.draws = x, theta, at, without_stragglers(new)
            self._mean = z[-1]
        return gain

    def _frame(self, theta: Array) -> Frame:
        return Frame._make(part[0] for part in self.working.place(theta[None], self.draws.z))

    def _log_prior(self, theta: Array) -> float:
        prior = self.data.likelihood.prior
        return 0.0 if prior is None else float(prior.values(theta[None])[0])

    def _next_turn(self) -> slice:
        self._turn = (self._turn + N_INFORMING) % len(self.draws.z)
        return slice(self._turn, self._turn + N_INFORMING)
