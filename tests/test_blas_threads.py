"""PINTS's algorithms factorise small matrices, which several BLAS threads slow down."""

import pints
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import chi_pk as chi


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.filterwarnings("ignore::chi_pk.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "setter", "method"),
    [
        (chi.SamplingController, "set_sampler", pints.HaarioBardenetACMC),
        (chi.OptimisationController, "set_optimiser", pints.XNES),
    ],
)
def test_a_run_has_one_blas_thread_and_gives_the_others_back(kind, setter, method):
    seen = set()

    class Watched(method):
        def ask(self):
            seen.update(blas_threads())
            return super().ask()

    model = chi.EquationModel("y = a * t", ["y"])
    likelihood = chi.LogLikelihood(model, chi.GaussianErrorModel(), [1.1, 1.9], [1, 2])
    prior = pints.ComposedLogPrior(*[pints.LogNormalLogPrior(0, 1)] * 2)
    controller = kind(chi.LogPosterior(likelihood, prior), seed=1)
    controller.set_n_runs(1)
    getattr(controller, setter)(Watched)
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        controller.run(4)
        assert blas_threads() == before
    assert seen <= {1}  # empty if NumPy's BLAS cannot be controlled
    assert bool(seen) == bool(before)
