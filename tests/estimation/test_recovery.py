"""Known parameters come back from simulated data, to within their standard errors."""

import numpy as np
import pytest
from fitted_problems import text_problem
from mixed_models import (
    DECAY,
    LINE,
    TIMES,
    decays,
    estimate,
    fixing,
    frame,
    mixed,
    objective,
)
from scipy.special import expit, ndtri

import chi_pk as chi

N = 600
RATE = "y = exp(a + b * t)"


def linear(rng):
    # Quantiles in place of draws, so that the effects have the stated mean and SD.
    return -1 + 0.8 * ndtri((rng.permutation(N)[:, None] + 0.5) / N) + 0.6 * TIMES


def intercepts(n_pooled):
    return [chi.GaussianModel(), chi.PooledModel(n_pooled)]


def binary(rng):
    rows = frame(1 * (rng.random((N, 4)) < expit(linear(rng))))
    text = "y = 1 / (1 + exp(-a - b * t))"
    return mixed(text, chi.BernoulliErrorModel(), rows, intercepts(1)), [-1, 0.8, 0.6]


def counts(rng):
    rows = frame(rng.poisson(np.exp(linear(rng))))
    return mixed(RATE, chi.PoissonErrorModel(), rows, intercepts(1)), [-1, 0.8, 0.6]


def overdispersed(rng):
    rows = frame(rng.poisson(np.exp(linear(rng)) * rng.gamma(4, 0.25, (N, 4))))
    return mixed(RATE, chi.NegativeBinomialErrorModel(), rows, intercepts(2)), [-1, 0.8, 0.6, 0.25]


def ordinal(rng):
    latent = linear(rng) + rng.logistic(size=(N, 4))
    rows = frame(1 * (latent > -0.5) + (latent > 1))
    population = [fixing(chi.GaussianModel(), {0: -1}), chi.PooledModel(3)]
    return mixed(LINE, chi.OrdinalErrorModel(3), rows, population), [0.8, 0.6, -0.5, 1.5]


def events(rng):
    rises = np.exp(rng.normal(-1, 0.8, (N, 1))) * np.diff(TIMES, prepend=0)
    seen = 2 * (rng.exponential(size=(N, 4)) < rises)
    rows = frame(np.column_stack([np.zeros(N), seen]), [0, *TIMES])
    errors = chi.TimeToEventErrorModel(repeated=True)
    return mixed("y = b * t", errors, rows, [chi.LogNormalModel()]), [-1, 0.8]


def censored(rng):
    y = decays(N)[0] * rng.normal(1, 0.15, (N, 4))
    rows = frame(np.maximum(y, 2.5), CENS=1 * (y < 2.5))
    population = [chi.LogNormalModel(2), chi.PooledModel()]
    model = mixed(DECAY, chi.MultiplicativeGaussianErrorModel(), rows, population)
    return model, [np.log(10), np.log(0.4), 0.3, 0.25, 0.15]


def occasions(rng):
    logs = rng.normal(2, 0.3, (N, 1)) + rng.normal(0, 0.2, (N, 2)).repeat(2, 1)
    rows = frame(np.exp(logs) + rng.normal(0, 0.5, (N, 4)), OCC=np.tile([1, 1, 2, 2], N))
    text = """
        a = parameter(lower=0)
        sd = parameter(lower=0)
        eta ~ random()
        kappa ~ random(by=OCC)
        y ~ normal(a * exp(eta + kappa), sd)
    """
    return text_problem(text, rows).likelihood(), [2, 0.5, 0.3, 0.2]


@pytest.mark.parametrize(
    "simulate", [binary, counts, overdispersed, ordinal, events, censored, occasions]
)
def test_quadrature_recovers_the_truth_and_laplace_and_focei_come_close(simulate):
    model, truth = simulate(np.random.default_rng(1))
    results = {
        method: estimate(model, method, 0.5 * np.array(truth))
        for method in ("agq", "laplace", "focei")
    }
    assert all(result.converged for result in results.values())
    _, scores = objective(model, "agq").values_and_gradients(results["agq"].theta)
    errors = np.sqrt(np.diag(np.linalg.inv(scores.T @ scores / 4)))
    assert (np.abs(results["agq"].theta - truth) < 3 * errors).all()
    for result in results.values():
        assert (np.abs(result.theta - results["agq"].theta) < 3 * errors).all()
