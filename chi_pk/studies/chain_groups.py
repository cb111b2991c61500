"""Groups of chains that warm up and sample apart, joined into one posterior."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from chi_pk.arrays import Seed, whole_number
from chi_pk.densities.problem import log_posterior
from chi_pk.formats.plain_problem import plain_problem
from chi_pk.jobs.journal import FileJournal
from chi_pk.jobs.runner import Checkpoint, Runner, generator, root_seed
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.numerics.seeding import noted
from chi_pk.sampling.dataset import divergences, statistic
from chi_pk.sampling.draws import INTERRUPTED
from chi_pk.sampling.nuts import NUTS, STATE
from chi_pk.sampling.run import METHODS, sample

Job = tuple[int, Seed]  # a group's number of chains, and its seed


class _CutShort(KeyboardInterrupt):
    """Takes a group's draws past the runner, which must not keep them as finished."""

    def __init__(self, job: Job, draws: xr.Dataset):
        self.job, self.draws = job, draws


@dataclass
class ChainGroups:
    """The arguments of ``problem.sample`` that all groups share."""

    likelihood: Likelihood
    individual: Any
    n_draws: int
    method: Any
    options: dict[str, Any]
    checkpoint: Checkpoint
    is_local: bool = True  # A cluster's workers share no disk, so only finished groups are kept.
    seed: Seed = None  # after a run, the one that repeats it

    def plain(self) -> Any:
        options = dict(self.options)
        if isinstance(earlier := options.get("extend"), xr.Dataset):
            options["extend"] = earlier.attrs.get(STATE), [own.values for own in earlier.values()]
        problem = plain_problem(self.likelihood.model, self.likelihood.study)
        return problem, self.individual, self.n_draws, self.method, options

    def __call__(self, job: Job) -> Any:
        draws = self._draws(job)
        if INTERRUPTED in draws.attrs:
            raise _CutShort(job, draws)
        return draws.to_dict(data="array")

    def _draws(self, job: Job, reading: bool = False) -> xr.Dataset:
        """One group's, from its journal on. With ``reading``, only those that the journal has."""
        (n_chains, seed), journal, finished = job, None, False
        seed = noted(seed) if self.options.get("extend") is None else seed
        if self.checkpoint is not False and self.is_local:
            journal = FileJournal(lambda: [self.plain(), job], self.checkpoint, seed, reading)
            seed = journal.seed
        self.seed = seed
        try:
            if reading and not (journal and journal.entries):
                raise KeyboardInterrupt
            density = log_posterior(self.likelihood, self.individual)
            arguments = self.n_draws, n_chains, self.method, seed
            draws = sample(
                density, *arguments, likelihood=self.likelihood, journal=journal, **self.options
            )
            finished = INTERRUPTED not in draws.attrs
            return draws
        finally:
            if journal:
                journal.close(finished)

    def _so_far(
        self, jobs: list[Job], results: list[Any], stop: KeyboardInterrupt
    ) -> list[xr.Dataset]:
        """The groups that give the most draws when all are cut to one length."""
        groups = []
        for job, result in zip(jobs, results, strict=False):
            if isinstance(result, dict):
                groups.append(xr.Dataset.from_dict(result))
            elif isinstance(stop, _CutShort) and stop.job == job:
                groups.append(stop.draws)
            else:
                with suppress(KeyboardInterrupt):
                    groups.append(self._draws(job, reading=True))
        if not groups:
            raise stop
        choices = [
            [
                own.isel(draw=slice(n)).assign_attrs({INTERRUPTED: "true"})
                for own in groups
                if own.sizes["draw"] >= n
            ]
            for n in sorted({own.sizes["draw"] for own in groups})
        ]
        return max(
            choices,
            key=lambda chosen: sum(own.sizes["chain"] * own.sizes["draw"] for own in chosen),
        )

    def run(self, n_chains: int, n_groups: int, seed: Seed, client: Any) -> xr.Dataset:
        """One group gives the very draws of a run without groups."""
        n_chains = whole_number(n_chains, "n_chains", 1)
        n_groups, root = whole_number(n_groups, "n_groups", 1), seed
        if not (seed is None or isinstance(seed, int | np.integer)):
            root = seed = root_seed(seed)
        if n_groups == 1 and client is None and isinstance(self.checkpoint, bool):
            return self._draws((n_chains, seed))
        self.is_local = client is None
        method: Any = self.method
        method = METHODS.get(method.lower()) if isinstance(method, str) else method
        is_nuts = method is NUTS or isinstance(method, NUTS)
        jobs: list[Job] = [(n_chains, seed)]
        if n_groups > 1:
            if n_groups > n_chains:
                raise ValueError(f"{n_chains} chains cannot make {n_groups} groups.")
            if self.options.get("extend") is not None or (
                not is_nuts and method in METHODS.values()
            ):
                raise ValueError("Only new Markov chains run in groups. Leave out n_groups.")
            root, sizes = root_seed(seed), map(len, np.array_split(range(n_chains), n_groups))
            jobs = [(size, root_seed(generator(root, k))) for k, size in enumerate(sizes)]
        elif seed is None:
            root = root_seed(seed)
            jobs = [(n_chains, root)]
        drawn = root if isinstance(root, int) and root != seed else None
        runner = Runner(self, "Chains", client, self.checkpoint, drawn)
        try:
            with runner:
                groups = [xr.Dataset.from_dict(group) for group in runner.map_all(jobs)]
        except KeyboardInterrupt as stop:
            groups = self._so_far(jobs, runner.results, stop)
        self.seed = root
        return _joined(groups) if groups[1:] else groups[0]


def _joined(groups: list[xr.Dataset]) -> xr.Dataset:
    posterior = xr.concat(groups, "chain", coords="minimal", join="exact")
    posterior["chain"] = np.arange(posterior.sizes["chain"])
    # Each group has its own tuning, so no one state continues them.
    posterior.attrs.pop(STATE, None)
    shares = [group.attrs["mode_shares"] for group in groups if "mode_shares" in group.attrs]
    if shares:
        posterior.attrs["mode_shares"] = max(shares, key=len)
    if posterior.attrs.get("divergent iterations") == "true":
        posterior.attrs |= divergences(statistic(posterior, "diverging"))
    return posterior
