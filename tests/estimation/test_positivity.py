"""What the equations need to be positive stays so in fits, intervals and draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chi_pk as chi

DECAY = "dot(y) = -k * y\ninit(y) = y0"
TEXT = "k = parameter({})\ny0 = parameter()\ns = parameter()\n" + DECAY + "\ny ~ normal(y, s)"
START = {"k": 0.1, "y0": 10}


def table(rate, noise=0.2):
    rows = pd.DataFrame({"ID": np.repeat(range(8), 6), "TIME": np.tile(range(6), 8)})
    return rows.assign(DV=np.random.default_rng(0).normal(10 * np.exp(-rate * rows["TIME"]), noise))


def problem_of(rows, equations=DECAY, covariates=()):
    model = chi.EquationModel(equations, ["y"], covariates)
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(rows)
    return problem


def weak_emax():
    rng = np.random.default_rng(3)
    rows = table(0).assign(C=rng.lognormal(2, 1, 48))
    rows["DV"] = rng.normal(10 + 4 * rows["C"] / (1 + rows["C"]), 1.0)
    return problem_of(rows, "y = 10 + Emax * C / (EC50 + C)", ["C"])


@pytest.mark.parametrize("method", ["naive_pooled", "fo", "focei", "laplace", "saem", "vem"])
def test_a_rate_out_of_a_state_stops_at_zero_and_the_fit_says_so(method):
    problem = problem_of(table(-0.05))
    problem.set_population_model({"y0": chi.LogNormalModel()})
    fit = problem.fit(method, START, seed=1)
    assert 0 <= fit.typical_values["k"] < 1e-4
    assert "k fell to 0" in fit.message and "bounds" in fit.message


def test_each_subjects_own_rate_stays_positive():
    fit = problem_of(table(-0.05)).fit("two_stage", START)
    assert (fit.individual_parameters["k"] >= 0).all()


@pytest.mark.parametrize(
    "arguments",
    [
        {"bounds": {"k": (None, None)}},
        {"bounds": {"k": (-1, 1)}},
        {"bounds": {"k": (-np.inf, 1)}},
        {"bounds": {"k": (None, 0)}},
        {"initial": {"k": -0.2}},
    ],
)
def test_a_bound_or_a_start_below_zero_overrides(arguments, tmp_path):
    fit = problem_of(table(-0.05)).fit("naive_pooled", **arguments)
    assert fit.typical_values["k"] == pytest.approx(-0.05, abs=0.005)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(chi.load(tmp_path / "fit.nc").infer(), fit.infer())


def test_an_upper_bound_alone_only_caps():
    fit = problem_of(table(-0.05)).fit("naive_pooled", START, bounds={"k": (None, 1)})
    assert fit.typical_values["k"] >= 0


@pytest.mark.parametrize(("declared", "expected"), [("0.1", 0), ("0.1, lower=-inf", -0.05)])
def test_a_text_is_served_alike(declared, expected, tmp_path):
    problem = chi.ProblemModellingController(chi.Model(TEXT.format(declared)))
    problem.set_data(table(-0.05))
    problem.fit("naive_pooled", max_iterations=0).save(tmp_path / "fit.nc")
    fit = chi.load(tmp_path / "fit.nc").problem.fit("naive_pooled")
    assert fit.estimates["k"] == pytest.approx(expected, abs=0.005)


def test_a_simulation_takes_a_negative_value():
    values = problem_of(table(0)).simulate({"k": -0.1, "y0": 1, "Sigma": 0})
    np.testing.assert_allclose(values["DV"], np.exp(0.1 * values["TIME"]), rtol=1e-6)


def test_a_parameter_that_does_nothing_is_not_said_to_be_at_zero():
    rows = table(0.1).assign(C=0.0)
    fit = problem_of(rows, "dot(y) = -k * y + C / V\ninit(y) = y0", ["C"]).fit("naive_pooled")
    assert "cannot identify V" in fit.message and "bound" not in fit.message


def test_intervals_and_draws_of_a_weak_ec50_are_positive(tmp_path):
    weak_emax().fit("naive_pooled").save(tmp_path / "fit.nc")
    fit = chi.load(tmp_path / "fit.nc")
    row = fit.infer().loc["EC50"]
    assert row["estimate"] < 3 * row["se"]
    assert fit.infer(level=0.9999).loc["EC50", "lower"] > 0
    assert fit.infer("sir", level=0.9999, seed=1).loc["EC50", "lower"] > 0
    assert fit.profile(["EC50"], level=0.9999).loc["EC50", "lower"] >= 0
    assert fit.simulate(2000, seed=1, uncertainty=True)["DV"].abs().max() < 20


@pytest.mark.filterwarnings("ignore:The chains disagree")
@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (chi.priors.Normal(0.1, 0.1), stats.truncnorm(-1, np.inf, 0.1, 0.1)),
        (chi.priors.Normal(0, 0.1), stats.norm(0, 0.1)),
        (chi.priors.Uniform(-0.1, 0.1), stats.uniform(-0.1, 0.2)),
        (chi.priors.Normal(-0.1, 0.02), stats.norm(-0.1, 0.02)),
    ],
)
def test_a_prior_is_cut_at_zero_unless_it_means_to_go_below(prior, law):
    problem = problem_of(table(0))
    problem.fix_parameters({"y0": 10, "Sigma": 1e4})  # So the posterior is the prior.
    problem.set_log_prior({"k": prior})
    for draws in (problem.sample_prior(seed=1), problem.sample(300, 4, seed=1)):
        assert stats.kstest(draws["k"].to_numpy().ravel(), law.cdf).statistic < 0.08
    assert np.isfinite(problem.get_log_posterior()([-0.05]))  # The density stays as it is stated.


def test_a_prior_that_is_even_about_zero_is_not_cut():
    """With y = exp(-k t) and log-normal errors, the posterior of k is that of a linear model."""
    text = "k = parameter(0.1, prior=normal(0, 1))\ndot(x) = -k * x\ninit(x) = 1\n"
    problem = chi.ProblemModellingController(chi.Model(text + "y ~ lognormal(x, 0.1)"))
    times = np.arange(1.0, 6)
    problem.set_data(pd.DataFrame({"TIME": times, "DV": np.exp(0.1 * times)}))
    precision = times @ times / 0.01
    expected = -0.1 * precision / (1 + precision)
    assert float(problem.sample(seed=1)["k"].mean()) == pytest.approx(expected, abs=0.003)


def test_a_part_of_a_rate_may_be_negative_though_it_has_a_term_of_its_own():
    rows = table(0)
    t = rows["TIME"]
    rows["DV"] = np.random.default_rng(0).normal(10 * np.exp(-0.4 * t - 0.3 * np.expm1(-t)), 0.01)
    problem = problem_of(rows, "dot(y) = -k * y - dk * exp(-t) * y\ninit(y) = y0")
    assert problem.fit("naive_pooled").typical_values["dk"] == pytest.approx(-0.3, abs=0.01)
