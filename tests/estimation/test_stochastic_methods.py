"""SAEM, importance sampling and variational EM against closed forms and brute-force quadrature."""

import numpy as np
import pandas as pd
import pytest
from mixed_models import PlainDecay
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import chi_pk as chi
from chi_pk.estimation.result import Monitor
from chi_pk.estimation.stochastic import vem
from chi_pk.estimation.stochastic.complete_data import CompleteData
from chi_pk.kernel import threads
from chi_pk.numerics.importance import normal_points

EACH = pytest.mark.parametrize("method", ["saem", "imp", "vem"])
LINE, DECAY = "y = a + b * t", "y = a * exp(-b * t)"
T = np.array([0.0, 1, 2, 4])
Z = np.linspace(-7, 7, 351)[:, None, None]
NORMAL = stats.norm.logpdf(Z)


def problem_of(model, y, population, error=None, times=T, **columns):
    if isinstance(model, str):
        model = chi.EquationModel(model, outputs=["y"])
    problem = chi.ProblemModellingController(model, error or chi.GaussianErrorModel())
    ids, time = np.meshgrid(range(len(y)), times, indexing="ij")
    columns = {"ID": ids, "TIME": time, "DV": y, **columns}
    rows = {name: np.broadcast_to(values, y.shape).ravel() for name, values in columns.items()}
    problem.set_data(chi.read_events(pd.DataFrame(rows)))
    problem.set_population_model(population)
    return problem


def integrated(terms, log_weights=NORMAL):
    """The log-likelihood, from terms by node of Z, subject and sample."""
    joint = (terms.sum(2, keepdims=True) + log_weights)[..., 0]
    return special.logsumexp(joint, 0, b=0.04).sum()


def assert_at_maximum(fit, log_likelihood, names, loss=0.05, error=0.05):
    """The fit reports the true likelihood, and no point has much more."""
    found = fit.estimates[names].to_numpy()
    with np.errstate(all="ignore"):
        best = optimize.minimize(
            lambda p: -log_likelihood(*p), found, method="Nelder-Mead", tol=3e-3
        )
    assert fit.converged, fit.message
    assert fit.log_likelihood == pytest.approx(log_likelihood(*found), abs=error)
    assert log_likelihood(*found) > -best.fun - loss


def lines(n=25, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.multivariate_normal([10, 2], [[4, 0.6], [0.6, 0.5]], n).T[..., None]
    return a + b * T + rng.normal(0, 0.7, (n, 4))


def decays(n=20, seed=1):
    rng = np.random.default_rng(seed)
    return 10 * np.exp(-rng.lognormal(-1, 0.5, (n, 1)) * T) + rng.normal(0, 0.6, (n, 4))


def decay_likelihood(y):
    def log_likelihood(a, mean, sd, sigma):
        return integrated(stats.norm.logpdf(y, a * np.exp(-np.exp(mean + sd * Z) * T), sigma))

    return log_likelihood


DECAY_NAMES = ["Pooled a", "Log mean b", "Log std. b", "Pooled Sigma"]
START = {"a": 8, "b": 0.5, "Sigma": 1}


@EACH
def test_a_linear_mixed_model_gives_its_closed_form(method):
    y, design = lines(), np.column_stack([np.ones(4), T])
    problem = problem_of(LINE, y, {("a", "b"): chi.MultivariateGaussianModel(2)})
    fit = problem.fit(method, START, seed=1)
    own = np.linalg.lstsq(design, y.T)[0].T
    variance = ((y - own @ design.T) ** 2).sum() / (2 * len(y))
    total = np.cov(own.T, ddof=0)
    omega = total - variance * np.linalg.inv(design.T @ design)
    assert fit.converged
    assert_allclose(fit.typical_values[["a", "b", "Sigma"]], [*own.mean(0), variance**0.5], 0.01)
    assert_allclose(fit.omega, omega, rtol=0.02)
    marginal = design @ omega @ design.T + variance * np.eye(4)
    expected = stats.multivariate_normal(design @ own.mean(0), marginal).logpdf(y).sum()
    assert fit.log_likelihood == pytest.approx(expected, abs=0.06)
    modes = own.mean(0) + (own - own.mean(0)) @ np.linalg.solve(total, omega)
    assert_allclose(fit.individual_parameters[["a", "b"]], modes, atol=0.02)


@EACH
@pytest.mark.parametrize("a, b, sigma", [(8, 0.5, 1), (50, 0.07, 0.12), (2, 1.8, 3)])
def test_one_effect_and_a_pooled_parameter_match_quadrature(method, a, b, sigma):
    problem = problem_of(DECAY, decays(), {"b": chi.LogNormalModel()})
    fit = problem.fit(method, {"a": a, "b": b, "Sigma": sigma}, seed=2)
    assert_at_maximum(fit, decay_likelihood(decays()), DECAY_NAMES)


@EACH
def test_censored_values_match_quadrature(method):
    y = decays()
    low = y < 2.5
    problem = problem_of(DECAY, np.maximum(y, 2.5), {"b": chi.LogNormalModel()}, CENS=1 * low)

    def log_likelihood(a, mean, sd, sigma):
        at = stats.norm(a * np.exp(-np.exp(mean + sd * Z) * T), sigma)
        return integrated(np.where(low, at.logcdf(2.5), at.logpdf(y)))

    assert_at_maximum(problem.fit(method, START, seed=1), log_likelihood, DECAY_NAMES, loss=0.1)


@EACH
def test_counts_match_quadrature(method):
    rng = np.random.default_rng(3)
    y = rng.poisson(rng.lognormal(1.5, 0.6, (30, 1)) * np.exp(-0.3 * T))
    problem = problem_of(DECAY, y, {"a": chi.LogNormalModel()}, chi.PoissonErrorModel())

    def log_likelihood(mean, sd, b):
        return integrated(stats.poisson.logpmf(y, np.exp(mean + sd * Z - b * T)))

    fit = problem.fit(method, {"a": 2, "b": 0.1}, seed=1)
    assert_at_maximum(fit, log_likelihood, ["Log mean a", "Log std. a", "Pooled b"])


@EACH
def test_occasions_give_the_nested_closed_form(method):
    rng = np.random.default_rng(4)
    y = 5 + rng.normal(0, 2, (20, 1, 1)) + rng.normal(0, 1, (20, 3, 1))
    y = (y + rng.normal(0, 0.5, (20, 3, 2))).reshape(20, 6)
    problem = problem_of(
        "y = a", y, {"a": chi.GaussianModel()}, None, range(6), OCC=np.arange(6) // 2
    )
    problem.set_occasions("OCC", ["a"])

    def log_likelihood(mean, sd, kappa, sigma):
        covariance = sd**2 + kappa**2 * np.kron(np.eye(3), np.ones((2, 2))) + sigma**2 * np.eye(6)
        return stats.multivariate_normal(np.full(6, mean), covariance).logpdf(y).sum()

    names = ["Mean a", "Std. a", "Std. a between occasions", "Pooled Sigma"]
    assert_at_maximum(problem.fit(method, {"a": 2, "Sigma": 1}, seed=1), log_likelihood, names)


@EACH
def test_covariates_bounds_and_priors_give_the_exact_methods_answer(method):
    weight = np.linspace(50, 100, 25)[:, None]
    shifted = chi.CovariatePopulationModel(
        chi.GaussianModel(), chi.LinearCovariateModel(cov_names=["WT"])
    )
    shifted.set_population_parameters([[0, 0]])
    population = {"a": shifted, "b": chi.GaussianModel()}
    problem = problem_of(LINE, lines() + weight / 10, population, WT=weight)
    priors = {name: chi.priors.Normal(0.5, 5) for name in problem.get_parameter_names()}
    problem.set_log_prior(priors | {"Std. b": chi.priors.LogNormal(-2, 0.2)})
    options = {"initial": START, "bounds": {"b": (None, 1.8)}, "use_prior": True}
    precise = {"tolerance": 0.02} if method == "saem" else {}
    fit, exact = problem.fit(method, seed=1, **options, **precise), problem.fit("focei", **options)
    assert fit.converged
    assert fit.typical_values["b"] == 1.8
    assert_allclose(fit.estimates, exact.estimates, rtol=0.02)


@EACH
def test_a_variance_of_zero_is_reached_and_named(method):
    y = lines()
    y -= np.polyfit(T, y.T, 1)[0][:, None] * (T - T.mean())
    problem = problem_of(LINE, y + T, {"a": chi.GaussianModel(), "b": chi.GaussianModel()})
    fit = problem.fit(method, START, seed=1)
    assert fit.converged
    assert fit.omega.loc["b", "b"] < 1e-4
    assert "Omega b is zero" in fit.message


def test_saem_allows_for_where_solves_fail():
    rng = np.random.default_rng(5)
    y = np.abs(rng.normal(0.5, 1, (30, 1))) * T + rng.normal(0, 2, (30, 4))
    problem = problem_of("y = sqrt(b)^2 * t", y, {"b": chi.GaussianModel()})

    def log_likelihood(mean, sd, sigma):
        b = Z + 7.02
        return integrated(stats.norm.logpdf(y, b * T, sigma), stats.norm.logpdf(b, mean, sd))

    fit = problem.fit("saem", {"b": 2, "Sigma": 1}, seed=1)
    assert_at_maximum(fit, log_likelihood, ["Mean b", "Std. b", "Pooled Sigma"], error=0.1)


def test_a_change_point_is_fitted_by_saem_and_refused_by_vem():
    rng, times = np.random.default_rng(6), np.arange(10.0)
    y = 3 * (times > rng.normal(5, 1.5, (25, 1))) + rng.normal(0, 1, (25, 10))
    problem = problem_of("y = a * (t > b)", y, {"b": chi.GaussianModel()}, None, times)

    def log_likelihood(a, mean, sd, sigma):
        shares = np.diff(stats.norm.cdf([-np.inf, *times, np.inf], mean, sd))[:, None]
        terms = stats.norm.logpdf(y, a * (times >= np.arange(11)[:, None, None]), sigma)
        return special.logsumexp(terms.sum(2), 0, b=shares).sum()

    start = {"a": 2, "b": 3.5, "Sigma": 2}
    fit = problem.fit("saem", start, {"b": 4}, seed=1)
    names = ["Pooled a", "Mean b", "Std. b", "Pooled Sigma"]
    assert_at_maximum(fit, log_likelihood, names, error=0.1)
    with pytest.warns(chi.ConvergenceWarning, match='Use "saem"'):
        assert not problem.fit("vem", start, {"b": 4}, seed=1, max_iterations=5).converged


def test_saem_frees_subjects_from_the_mirror_image_of_their_absorption():
    rng, times = np.random.default_rng(7), np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])
    ka, k, v = np.array([1.5, 0.1, 0.1])[:, None, None] * rng.lognormal(0, 0.2, (3, 12, 1))
    y = ka / (ka - k) / v * (np.exp(-k * times) - np.exp(-ka * times)) + rng.normal(0, 0.2, (12, 8))
    equation = "y = ka / (ka - k) / v * (exp(-k * t) - exp(-ka * t))"
    population = {name: chi.LogNormalModel() for name in ("ka", "k", "v")}
    problem = problem_of(equation, y, population, None, times)
    start, omega = {"ka": 0.6, "k": 0.3, "v": 0.04, "Sigma": 0.1}, dict.fromkeys(population, 1)
    best = problem.fit("agq", {"ka": 1.5, "k": 0.1, "v": 0.1, "Sigma": 0.2})
    for seed in range(3):
        assert problem.fit("saem", start, omega, seed=seed).ofv == pytest.approx(best.ofv, abs=0.15)


class Noise(chi.GaussianErrorModel):
    def compute_log_likelihood(self, parameters, model_output, observations):
        z = (observations - model_output) / parameters[0]
        return -z @ z / 2 - len(z) * np.log(parameters[0] * (2 * np.pi) ** 0.5)


class Spread(chi.LogNormalModel):
    def compute_log_likelihood(self, parameters, observations, *args, **kwargs):
        logs, (mean, sd) = np.log(observations), parameters
        return np.sum(-(((logs - mean) / sd) ** 2) / 2 - logs - np.log(sd * (2 * np.pi) ** 0.5))


@EACH
def test_plain_python_mechanistic_and_error_models(method):
    fit = problem_of(PlainDecay(), decays(8), {"b": chi.LogNormalModel()}, Noise()).fit(
        method, START, seed=1
    )
    assert_at_maximum(fit, decay_likelihood(decays(8)), DECAY_NAMES)


def test_a_users_population_model_needs_saem():
    problem = problem_of(DECAY, decays(8), {"b": Spread()})
    start = {"a": 8, "Log mean b": -0.5, "Log std. b": 0.3, "Sigma": 1}
    assert_at_maximum(problem.fit("saem", start, seed=1), decay_likelihood(decays(8)), DECAY_NAMES)
    with pytest.raises(ValueError, match='can fit this model: "saem"'):
        problem.fit("vem", start)


def test_a_truncated_gaussian_matches_quadrature():
    y = decays()
    problem = problem_of(DECAY, y, {"b": chi.TruncatedGaussianModel()})
    names = [name for name in problem.get_parameter_names() if name.endswith(" b")]

    def log_likelihood(a, sigma, mean, sd):
        b = (Z + 7.02) / 5
        density = stats.norm.logpdf(b, mean, sd) - special.log_ndtr(mean / sd) - np.log(5)
        return integrated(stats.norm.logpdf(y, a * np.exp(-b * T), sigma), density)

    fit = problem.fit("saem", {"a": 8, "Sigma": 1, names[0]: 1, names[1]: 0.5}, seed=1)
    assert_at_maximum(fit, log_likelihood, ["Pooled a", "Pooled Sigma", *names])


def test_the_search_for_many_parameters_finds_the_same_maximum(monkeypatch):
    monkeypatch.setattr(vem, "MANY", 1)
    monkeypatch.setattr(vem, "trust_region", None)
    fit = problem_of(DECAY, decays(), {"b": chi.LogNormalModel()}).fit("vem", START, seed=1)
    assert_at_maximum(fit, decay_likelihood(decays()), DECAY_NAMES)


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    problem = problem_of(DECAY, decays(), {name: chi.LogNormalModel() for name in "ab"})
    options = {"max_iterations": 0, "n_importance": 512}
    runs = [problem.fit("saem", START, seed=seed, **options).estimate for seed in range(20)]
    reported = np.mean([run.monte_carlo_error for run in runs])
    assert 0.6 < np.std([run.objective for run in runs]) / reported < 1.6


def test_the_points_are_standard_normal():
    points = normal_points(8, np.random.default_rng(0).random((2000, 3, 2)))
    assert stats.kstest(points[1].ravel(), "norm").pvalue > 0.01
    assert_allclose(np.cov(points.reshape(-1, 3).T), np.eye(3), atol=0.04)


@EACH
def test_stopping_early_is_no_convergence(method, monkeypatch):
    problem = problem_of(DECAY, decays(), {"b": chi.LogNormalModel()})
    with pytest.warns(chi.ConvergenceWarning, match="limit of 2 iterations"):
        assert not problem.fit(method, START, max_iterations=2, seed=1).converged
    record = Monitor.record

    def interrupting(self, *row):
        record(self, *row)
        if len(self.history) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(Monitor, "record", interrupting)
    with pytest.warns(chi.ConvergenceWarning, match="Interrupted"):
        assert problem.fit(method, START, seed=1).typical_values["a"] > 9


@EACH
def test_a_seed_gives_the_same_fit_on_any_threads(method, monkeypatch):
    problem, fits = problem_of(DECAY, decays(200), {"b": chi.LogNormalModel()}), []
    for n in (1, 3):
        monkeypatch.setattr(threads, "_chosen", n)
        fits.append(problem.fit(method, START, seed=3))
    assert fits[0].estimates.equals(fits[1].estimates)
    assert fits[0].ofv == fits[1].ofv


@EACH
def test_bad_starts_and_options_are_explained(method):
    problem = problem_of("y = sqrt(a) * b", decays(), {"b": chi.LogNormalModel()})
    with pytest.raises(ValueError, match="at the start"):
        problem.fit(method, START | {"a": -1})
    with pytest.raises(ValueError, match="n_importance must be"):
        problem.fit(method, START, n_importance=-1)
    with pytest.raises(ValueError, match="has no option n_nodes"):
        problem.fit(method, START, n_nodes=3)


def test_vem_gradient_through_a_network_matches_differences():
    networks = {"nn": chi.MLP(2, 4, 1)}
    model = chi.EquationModel("dot(y) = nn(y, b)\ninit(y) = 1", ["y"], networks=networks)
    problem = problem_of(model, decays(4) / 10, {"b": chi.GaussianModel()})
    fit = problem.fit("vem", {"b": 0.5, "Sigma": 0.3}, max_iterations=0, seed=1)
    rng, data = np.random.default_rng(0), CompleteData(fit.task.fitted, fit.theta)
    with np.errstate(all="ignore"):
        bound, x = vem.Bound(data, 8, rng), data.coordinates.start
        point, step = bound.at(x, None), 1e-3 * rng.normal(size=len(x))
        rise = bound.at(x + step, point).value - bound.at(x - step, point).value
    assert rise / 2 == pytest.approx(point.gradient @ step, rel=2e-3)


def test_a_tiny_error_is_not_drowned_by_the_solvers():
    rng = np.random.default_rng(8)
    y = 10 / (1 + rng.lognormal(-1, 0.3, (10, 1)) * 10 * T) + rng.normal(0, 1e-5, (10, 4))
    start, fits = {"b": 0.4, "Sigma": 1e-4}, []
    for equations in ("dot(y) = -b * y^2\ninit(y) = 10", "y = 10 / (1 + b * 10 * t)"):
        fits.append(
            problem_of(equations, y, {"b": chi.LogNormalModel()}).fit("saem", start, seed=1)
        )
    assert fits[0].converged
    assert fits[0].ofv == pytest.approx(fits[1].ofv, abs=0.1)


def test_many_effects_are_integrated_to_their_closed_form():
    y = np.random.default_rng(9).normal(5, 1, (6, 24))
    problem = problem_of(
        "y = a", y, {"a": chi.GaussianModel()}, None, range(24), OCC=np.arange(24) // 2
    )
    problem.set_occasions("OCC", ["a"])
    values = {"a": 5, "Std. a": 1, "Std. a between occasions": 1, "Sigma": 0.5}
    covariance = 1 + np.kron(np.eye(12), np.ones((2, 2))) + 0.25 * np.eye(24)
    expected = stats.multivariate_normal(np.full(24, 5), covariance).logpdf(y).sum()
    fit = problem.fit("saem", values, max_iterations=0, seed=1, n_importance=512)
    assert fit.log_likelihood == pytest.approx(expected, abs=0.1)


@pytest.mark.slow
def test_saem_follows_a_flat_ridge():
    """A run of 1,000 iterations ends at -751.4, and the level score alone stops at -748.5."""
    equations = """
        conc = central / V1
        dot(depot) = -ka * depot
        dot(central) = ka * depot - (CL + Q) * conc + Q / V2 * peripheral
        dot(peripheral) = Q * conc - Q / V2 * peripheral
    """
    model = chi.EquationModel(equations, ["conc"])
    problem = chi.ProblemModellingController(model, chi.CombinedGaussianErrorModel())
    problem.fix_parameters({"Sigma base": 0.001})
    problem.set_data(chi.library.DataLibrary().path("two_compartment"))
    start = {"ka": 1, "CL": 1, "V1": 20, "Q": 0.5, "V2": 100}
    problem.set_population_model({tuple(start): chi.MultivariateLogNormalModel(5)})
    fit = problem.fit("saem", start, dict.fromkeys(start, 0.05), seed=1)
    assert fit.converged
    assert fit.ofv < -749.5
