"""A trial simulation as blocks of replicates, each of which is a job with its own seed."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from chi_pk.arrays import Array, whole_number
from chi_pk.workflow.definition.binding import Binding

if TYPE_CHECKING:
    from chi_pk.workflow.jobs.runner import Checkpoint
    from chi_pk.workflow.problem import ProblemModellingController as Problem

BLOCK_VALUES = 1 << 20  # A change would change the numbers that a seed gives.


@dataclass
class _Blocks:
    problem: "Problem"

    def __getstate__(self) -> dict[str, Any]:
        return {"problem": self.problem}

    def plain(self) -> Any:
        from chi_pk.workflow.storage.plain_problem import plain_problem

        return plain_problem(self.problem)

    @cached_property
    def binding(self) -> Binding:
        return self.problem._binding()

    def __call__(self, job: tuple[Array, Any, Any]) -> Any:
        thetas, chosen, seed = job
        trial, rng = self.binding.trial, np.random.default_rng(seed)
        if chosen is None:
            return np.concatenate(list(trial.blocks(thetas, rng)))
        return trial.resampled_values(thetas, chosen, rng)


def simulate(
    problem: "Problem",
    binding: Binding,
    thetas: Array,
    rng: np.random.Generator,
    is_seeded: bool,
    n_subjects: int | None,
    client: Any,
    checkpoint: "Checkpoint",
) -> Any:
    """A replicate for each θ. A simulation of one block runs here, even with a client."""
    trial, size = binding.trial, binding.trial.samples.schedule.n_samples
    if n_subjects is not None:
        n_subjects = whole_number(n_subjects, "n_subjects", 1)
        size = size * n_subjects // len(binding.ids)
    step = max(BLOCK_VALUES // max(size, 1), 1)
    if len(thetas) <= step:
        return binding.simulate(thetas, rng, n_subjects)
    from chi_pk.workflow.jobs.runner import Runner, generator, root_seed

    problem, root = problem._snapshot(), root_seed(rng)
    problem._study = binding.given_study
    chosen = None if n_subjects is None else trial.chosen(len(thetas), n_subjects, rng)
    blocks = [slice(first, first + step) for first in range(0, len(thetas), step)]
    jobs = [
        (thetas[own], None if chosen is None else chosen[own], root_seed(generator(root, number)))
        for number, own in enumerate(blocks)
    ]
    drawn = None if is_seeded else rng.bit_generator.seed_seq.entropy  # type: ignore[attr-defined]
    with Runner(_Blocks(problem), "Simulation", client, checkpoint, drawn) as runner:
        values = runner.map_all(jobs)
    if chosen is None:
        return trial.replicates(binding.table.sample_frame(), len(thetas), values)
    return trial.resampled(chosen, np.concatenate(values))
