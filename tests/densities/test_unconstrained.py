import pickle

import numpy as np
import pints
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from populations import Waves, cases, differences, hierarchy_of, members
from scipy import stats

import chi_pk as chi
from chi_pk.densities.unconstrained import Unconstrained
from chi_pk.model import priors
from chi_pk.numerics.transforms import Transform

PRIORS = [
    priors.Normal(0, 2),
    priors.Uniform(-3, 8),
    priors.Normal(0, 2, upper=9),
    priors.Normal(0, 2, lower=-4),
]


def log_jacobian(function, u):
    return np.linalg.slogdet(differences(function, u))[1]


def posterior_of(model, prior, n_ids=3):
    likelihood = chi.HierarchicalLogLikelihood(members(n_ids, Waves(model.n_dim() - 1)), model)
    return chi.HierarchicalLogPosterior(likelihood, prior)


@settings(max_examples=25)
@given(cases(), st.lists(st.sampled_from([0, 0.4, 1]), min_size=1, max_size=3), st.integers(0, 3))
def test_it_is_the_posterior_after_a_change_of_variables(case, weights, first):
    likelihood, x = hierarchy_of(case)
    parts = [PRIORS[(first + i) % 4] for i in range(len(case.theta) + 1)]
    posterior = chi.HierarchicalLogPosterior(likelihood, pints.ComposedLogPrior(*parts))
    plain = Unconstrained(posterior)
    shape = 2, len(plain.layout.bottom), plain.layout.gaussian.sum()
    anchors = np.random.default_rng(first).uniform(0.1, 1, shape) if first % 2 else None
    target = plain.recentred(np.resize(weights, len(plain.weights)), anchors)
    u = target.from_model([x])

    score, gradient = target.values_and_gradients(u)

    assert_allclose(target.to_model(u)[0], x, atol=1e-9)
    assert_allclose(plain.convert(plain.from_model([x]), target), u, atol=1e-9)
    assert_allclose(score, posterior(x) + log_jacobian(target.to_model, u[0]), atol=1e-5)
    assert_allclose(target.values(u), score)
    assert_allclose(gradient[0], differences(target.values, u[0]), rtol=1e-5, atol=1e-4)
    assert_allclose(target.prior_and_likelihood(u)[1], likelihood.compute_pointwise_ll(x).sum())


@pytest.mark.parametrize("size", [2, 3, 5])
def test_every_free_point_is_a_correlation_matrix(size):
    n = size * (size - 1) // 2
    transform = Transform(np.full(n, -1.0), np.ones(n), [np.arange(n)])
    u, upstream = np.random.default_rng(size).normal(size=(2, 20, n))

    def score(free):
        x, log_volume, _ = transform.constrain(free)
        return x @ upstream[0] + log_volume

    x, log_volume, pull_back = transform.constrain(u)

    matrices = np.tile(np.eye(size), (len(u), 1, 1))
    matrices[(slice(None), *np.triu_indices(size, 1))] = x
    assert np.linalg.eigvalsh(matrices, "U").min() > 0
    assert_allclose(transform.release(x), u, atol=1e-7)
    expected = log_jacobian(lambda free: transform.constrain(free)[0], u[0])
    assert log_volume[0] == pytest.approx(expected, abs=1e-5)
    assert_allclose(pull_back(upstream.copy())[0], differences(score, u[0]), atol=1e-6)


def test_any_free_point_has_a_density_whatever_the_priors_allow():
    model = chi.ComposedPopulationModel(
        [chi.MultivariateLogNormalModel(4), chi.TruncatedGaussianModel(), chi.PooledModel()]
    )
    wide = priors.Normal(0, 5)
    prior = pints.ComposedLogPrior(*[wide] * 8, priors.LKJ(4, 2), *[wide] * 3)
    target = pickle.loads(pickle.dumps(Unconstrained(posterior_of(model, prior))))
    u = np.random.default_rng(1).normal(size=(30, target.n_parameters))

    assert np.isfinite(target.values_and_gradients(u)[0]).all()
    assert target.layout.bottom.shape == (3, 5)
    assert list(target.layout.top) == list(range(15, 32))
    assert list(target.layout.gaussian) == [True] * 4 + [False]


def test_weights_choose_between_z_and_the_link_scale():
    model = chi.ComposedPopulationModel([chi.LogNormalModel(2, centered=False), chi.PooledModel()])
    target = Unconstrained(posterior_of(model, pints.ComposedLogPrior(*[PRIORS[0]] * 5), n_ids=1))
    x = [[1, -1, 0.1, 0.2, 0.5, 0.25, 2]]

    assert_allclose(target.from_model(x), [[1, -1, 0.1, 0.2, *np.log([0.5, 0.25, 2])]])
    assert_allclose(target.recentred([1, 0]).from_model(x)[0, :2], [0.6, -1])
    assert_allclose(
        target.location_and_scale(target.from_model(x)), [[[[0.1, 0.2]]], [[[0.5, 0.25]]]]
    )
    assert list(target.weights) == [0, 0]


def test_a_dimension_without_spread_stays_non_centred():
    model = chi.ReducedPopulationModel(chi.LogNormalModel(2, centered=False))
    model.fix_parameters({"Log std. Dim. 1": 0})
    target = Unconstrained(posterior_of(model, pints.ComposedLogPrior(*[PRIORS[0]] * 3))).recentred(
        1
    )
    u = np.linspace(-0.5, 0.5, 9)

    assert list(target.weights) == [0, 1]
    assert_allclose(target.values_and_gradients(u[None])[1][0], differences(target.values, u), 1e-5)


@pytest.mark.filterwarnings("error")
def test_a_failure_has_no_density_and_a_finite_gradient():
    posterior = chi.LogPosterior(members(1)[0], pints.ComposedLogPrior(*[PRIORS[0]] * 3))
    target = Unconstrained(posterior)
    u = np.array([[1, 0.5, -1], [1, 60, 0], [1, 1, 800], [np.nan, 1, 1]])

    scores, gradients = target.values_and_gradients(u)

    x = [1, 0.5, np.exp(-1)]
    assert scores[0] == pytest.approx(posterior(x) - 1)
    assert target.log_prior(u)[0] == pytest.approx(stats.norm.logpdf(x, 0, 2).sum() - 1)
    assert_allclose(gradients[0], differences(target.values, u[0]), rtol=1e-6)
    assert (scores[1:] == -np.inf).all() and not gradients[1:].any()
    assert_allclose(target.values(u), scores)


def test_a_prior_outside_the_models_support_is_named():
    prior = pints.ComposedLogPrior(PRIORS[0], PRIORS[0], priors.Uniform(-2, -1))
    with pytest.raises(ValueError, match="Sigma"):
        Unconstrained(chi.LogPosterior(members(1)[0], prior))
