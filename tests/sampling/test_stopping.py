"""Runs that Ctrl-C or a kill stops."""

import itertools
import signal

import numpy as np
import pints
import pytest
import xarray as xr
from fitted_problems import grid

import chi_pk as chi
from chi_pk.jobs import journal
from chi_pk.kernel import threads
from chi_pk.likelihood.subjects import SubjectLikelihoods
from chi_pk.sampling.convergence import judge

pytestmark = pytest.mark.filterwarnings("ignore::chi_pk.ConvergenceWarning")
METHODS = ["nuts", pints.HaarioBardenetACMC, pints.MALAMCMC]


class Killed(BaseException):
    """Nothing in the package catches it."""


class Solves:
    """Counts the batches that are scored, and fails at one of them."""

    def __init__(self, monkeypatch):
        self.plan()
        simulate = SubjectLikelihoods.simulate

        def counted(*arguments, **options):
            self.count += 1
            if self.count == self._at:
                raise self._error
            return simulate(*arguments, **options)

        monkeypatch.setattr(SubjectLikelihoods, "simulate", counted)
        monkeypatch.setattr("chi_pk.sampling.compiled.SLOW", 0)  # Else C would call the solver.

    def plan(self, at=None, error=Killed):
        self.count, self._at, self._error = 0, at, error


@pytest.fixture
def solves(monkeypatch, tmp_path):
    """A second passes whenever the clock is read."""
    clock = type("Clock", (), {"monotonic": itertools.count().__next__})
    monkeypatch.setattr(journal, "time", clock)
    for module in ("journal", "checkpoints"):
        monkeypatch.setattr(f"chi_pk.jobs.{module}.default_parent", lambda: tmp_path / "jobs")
    with threads.limited(1):
        yield Solves(monkeypatch)


def problem_of(shift=0.0):
    model = chi.EquationModel("y = level", ["y"])
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    values = np.random.default_rng(0).normal(np.arange(5)[:, None], 1, (5, 3))
    problem.set_data(grid(values + shift).assign(NAME="Smith"))
    problem.set_population_model({"level": chi.GaussianModel()})
    problem.fix_parameters({"Sigma": 1})
    spread = chi.priors.LogNormal(0, 0.5)
    problem.set_log_prior({"Mean level": chi.priors.Normal(0, 3), "Std. level": spread})
    return problem


@pytest.mark.parametrize("method", METHODS)
def test_ctrl_c_returns_the_first_draws_of_the_whole_run(solves, method):
    whole = problem_of().sample(100, 4, method, seed=1)
    solves.plan(solves.count - 40, KeyboardInterrupt)
    with pytest.warns(chi.ConvergenceWarning, match="interrupted"):
        part = problem_of().sample(100, 4, method, seed=1)
    assert 50 < part.sizes["draw"] < 100
    xr.testing.assert_equal(part, whole.isel(draw=slice(part.sizes["draw"])))
    assert not judge(part).converged
    if method == "nuts":
        assert "interrupted" not in problem_of().sample(10, extend=part).attrs


def test_a_signal_keeps_the_draws_of_chains_that_run_in_c(monkeypatch):
    def update(bar, n):
        if bar.total and next(blocks) == 60:
            signal.raise_signal(signal.SIGINT)

    blocks, whole = itertools.count(), problem_of().sample(100, 4, seed=1)
    monkeypatch.setattr("chi_pk.sampling.nuts.Progress.update", update)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    try:
        part = problem_of().sample(100, 4, seed=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert 10 < part.sizes["draw"] <= 60
    xr.testing.assert_equal(part, whole.isel(draw=slice(part.sizes["draw"])))


@pytest.mark.parametrize("method", ["nuts", "smc", "laplace", "advi"])
def test_ctrl_c_before_any_draw_says_so(solves, method):
    solves.plan(5, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt, match="no draws yet"):
        problem_of().sample(100, 4, method, seed=1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_killed_run_resumes_to_the_very_same_draws(solves, method, in_folder, tmp_path):
    def run():
        return problem_of().sample(100, 4, method, 1, checkpoint=tmp_path if in_folder else True)

    whole = problem_of().sample(100, 4, method, 1, checkpoint=False)
    for at in (solves.count - 60, 30):
        solves.plan(at)
        with pytest.raises(Killed):
            run()
    files = list(tmp_path.rglob("draws-*/*"))
    assert not any(b"Smith" in path.read_bytes() for path in files)
    latest = max(files, key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-9])
    solves.plan()
    xr.testing.assert_identical(run(), whole)
    assert solves.count < 150
    assert not list(tmp_path.rglob("draws-*"))


def test_a_run_without_a_seed_resumes_too_but_not_with_other_data(solves):
    solves.plan(3000)
    with pytest.raises(Killed):
        problem_of().sample(600, 4)
    solves.plan()
    assert problem_of(5.0).sample(600, 4)["Mean level"].mean() > 5
    n_whole = solves.count
    solves.plan()
    assert problem_of().sample(600, 4).sizes["draw"] == 600
    assert solves.count < n_whole - 1000


def test_a_run_that_is_under_way_elsewhere_is_left_alone(tmp_path):
    first = journal.FileJournal(lambda: "job", tmp_path, 1)
    first.add([1])
    second = journal.FileJournal(lambda: "job", tmp_path, 2)
    assert (second.seed, second.entries) == (2, [])
    second.close(finished=True)
    first.close(finished=False)
    third = journal.FileJournal(lambda: "job", tmp_path, 3)
    assert (third.seed, third.entries) == (1, [[1]])
    third.close(finished=True)


def test_ctrl_c_returns_the_groups_so_far(solves):
    whole = problem_of().sample(100, 4, seed=1, n_groups=2)
    solves.plan(solves.count - 40, KeyboardInterrupt)
    part = problem_of().sample(100, 4, seed=1, n_groups=2)
    assert part.attrs["interrupted"] == "true"
    xr.testing.assert_equal(part, whole.isel(draw=slice(part.sizes["draw"])))
    assert part.sizes["draw"] < 100
    xr.testing.assert_identical(problem_of().sample(100, 4, seed=1, n_groups=2), whole)


def test_a_short_run_neither_writes_nor_describes_itself(solves, monkeypatch, tmp_path):
    monkeypatch.setattr(journal, "QUIET_SECONDS", np.inf)
    monkeypatch.setattr(journal, "checkpoints_of", None)
    problem_of().sample(20, 4, seed=1)
    assert not list(tmp_path.iterdir())
