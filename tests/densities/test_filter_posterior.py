import pickle

import numpy as np
import pints
import pytest
from decay_model import Decay
from numpy.testing import assert_allclose
from scipy import stats

import chi_pk as chi
from chi_pk.densities.unconstrained import Unconstrained

DATA = np.random.default_rng(0).lognormal(-0.5, 0.3, (6, 2, 3))
TIMES = np.array([2, 0.5, 1])


def reduced():
    model = chi.ReducedPopulationModel(composed(chi.PooledModel(), chi.LogNormalModel()))
    model.fix_parameters({"Pooled Dim. 1": 1.5})
    return model


def composed(*models):
    return chi.ComposedPopulationModel(list(models))


POPULATIONS = {
    "log-normal": lambda: chi.LogNormalModel(2),
    "non-centred": lambda: composed(chi.GaussianModel(centered=False), chi.PooledModel()),
    "pooled": lambda: chi.PooledModel(2),
    "heterogeneous": lambda: chi.HeterogeneousModel(2, n_ids=4),
    "truncated": lambda: chi.TruncatedGaussianModel(2),
    "reduced": reduced,
    "covariate": lambda: chi.CovariatePopulationModel(
        chi.PooledModel(2), chi.LinearCovariateModel()
    ),
}


def build(population, data=None, times=TIMES, sigma=None, n_samples=4, **options):
    n_top = population.n_parameters() + (2 if sigma is None else 0)
    prior = pints.ComposedLogPrior(*[pints.GaussianLogPrior(0.5, 1)] * n_top)
    data = data or chi.GaussianFilter(DATA)
    return chi.PopulationFilterLogPosterior(
        data, times, Decay("yz"), population, prior, sigma, n_samples=n_samples, **options
    )


def point(posterior):
    return np.random.default_rng(1).uniform(0.4, 1.2, posterior.n_parameters())


def test_score_is_the_sum_of_its_parts_whatever_the_order_of_times():
    posterior = build(chi.LogNormalModel(2))
    x = point(posterior)
    psi, noise = x[6:14].reshape(4, 2), x[14:].reshape(4, 2, 3)
    f = np.array([Decay("yz").simulate(row, np.sort(TIMES)) for row in psi])
    simulated = f + x[4:6, None] * noise
    expected = (
        stats.norm.logpdf(x[:6], 0.5).sum()
        + stats.lognorm.logpdf(psi, x[2:4], scale=np.exp(x[:2])).sum()
        + stats.norm.logpdf(DATA[..., [1, 2, 0]], simulated.mean(0), simulated.std(0, ddof=1)).sum()
        - np.sum(noise**2) / 2
        - 4 * np.log(2 * np.pi)
    )
    assert posterior(x) == pytest.approx(expected)


@pytest.mark.parametrize("population", POPULATIONS.values(), ids=POPULATIONS)
@pytest.mark.parametrize("sigma, log_scale", [(None, False), (None, True), ([0.2, 0.3], True)])
def test_gradient_matches_differences(population, sigma, log_scale):
    covariates = np.linspace(0, 0.5, 4)[:, None]
    posterior = build(
        population(), sigma=sigma, error_on_log_scale=log_scale, covariates=covariates
    )
    posterior = pickle.loads(pickle.dumps(posterior))
    x = point(posterior)
    steps = 1e-6 * np.eye(len(x))
    slopes = (posterior.evaluate_batch(x + steps) - posterior.evaluate_batch(x - steps)) / 2e-6
    score, gradient = posterior.evaluateS1(x)
    assert score == pytest.approx(posterior(x))
    assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-4)
    assert len(posterior.get_id()) == len(set(posterior.get_parameter_names(False, True))) == len(x)


def test_a_composed_filter_that_was_sorted_keeps_its_order():
    data = chi.ComposedPopulationFilter([chi.GaussianFilter(DATA[..., [j]]) for j in (1, 2, 0)])
    data.sort_times([2, 0, 1])
    plain, joined = build(chi.LogNormalModel(2)), build(chi.LogNormalModel(2), data)
    assert joined(point(plain)) == pytest.approx(plain(point(plain)))


def test_bad_rows_of_a_batch_leave_the_others_alone():
    posterior = build(chi.LogNormalModel(2))
    batch = np.tile(point(posterior), (4, 1))
    batch[0, 4], batch[1, 6], batch[2, 7] = -0.1, -1, 99
    scores, gradients = posterior.evaluateS1_batch(batch)
    assert_allclose(scores, [-np.inf] * 3 + [posterior(batch[3])])
    assert_allclose(gradients[3], posterior.evaluateS1(batch[3])[1])
    with pytest.warns(RuntimeWarning, match="too fast"):
        assert posterior(batch[2]) == -np.inf


def test_starting_points_lie_in_the_support():
    posterior = build(chi.LogNormalModel(2))
    starts = posterior.sample_initial_parameters(50, seed=1)
    assert np.isfinite(Unconstrained(posterior).from_model(starts)).all()
    assert starts[:, 14:].std() == pytest.approx(1, rel=0.1)
    assert_allclose(starts, posterior.sample_initial_parameters(50, seed=1))


@pytest.mark.parametrize(
    "options",
    [{"times": [1, 1, 2]}, {"times": [1, 2]}, {"sigma": -1}, {"sigma": [1]}, {"n_samples": 0}],
)
def test_bad_input_is_refused(options):
    with pytest.raises(ValueError):
        build(chi.LogNormalModel(2), **options)
