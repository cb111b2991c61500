"""Models as text against closed forms and quadrature, and through the problem's setters."""

import numpy as np
import pandas as pd
import pints
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import chi_pk as chi
from chi_pk import priors

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(81)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
BLOCK = """
    mu = parameter(2)
    sd = parameter(0.5, lower=0)
    a, b ~ random(0.3, 0.2, 0.2)
    y ~ normal(mu + a - b * t, sd)
"""


def table():
    rng, time = np.random.default_rng(0), np.tile([0.0, 1, 2, 3], 5)
    visits = np.tile(["Day 2", "Day 2", "Day 10", "7"], 5)
    columns = {"ID": np.repeat(np.arange(1, 6), 4), "TIME": time, "VISIT": visits}
    return pd.DataFrame(columns | {"TEMP": 37 + time / 4, "DV": rng.normal(2, 1, 20)})


def problem_of(text, data=None):
    problem = chi.ProblemModellingController(chi.Model(text))
    problem.set_data(table() if data is None else data)
    return problem


def test_an_intercept_may_be_offset_by_a_covariate_that_changes():
    text = "a = parameter(45)\neta ~ random(0.25)\ny ~ normal(4 * expit(a + eta - 1.2 * TEMP), 1)"
    right = 0.0
    for _, own in table().groupby("ID"):
        mean = 4 * special.expit(45 + 0.5 * NODES[:, None] - 1.2 * own.TEMP.to_numpy())
        right += np.log(WEIGHTS @ stats.norm.pdf(own.DV.to_numpy(), mean).prod(1))
    fit = problem_of(text).fit("agq", max_iterations=0, n_nodes=21)
    assert fit.log_likelihood == pytest.approx(right, abs=1e-5)


def test_a_block_may_vary_only_between_occasions_that_are_named_by_text():
    fit = problem_of(BLOCK.replace("0.2)", "0.2, by=VISIT)")).fit("focei", max_iterations=0)
    right = 0.0
    for _, own in table().groupby(["ID", "VISIT"]):
        design = np.column_stack([np.ones(len(own)), -own.TIME])
        covariance = design @ [[0.3, 0.2], [0.2, 0.2]] @ design.T + 0.25 * np.eye(len(own))
        right += stats.multivariate_normal.logpdf(own.DV, np.full(len(own), 2), covariance)
    assert fit.log_likelihood == pytest.approx(right)
    assert list(fit.occasion_effects.loc[1].index) == ["Day 2", "Day 10", 7]

    # Another table keeps the effects of the occasions that it shares, even with no text left.
    known = fit.occasion_effects.a.loc[1].to_numpy()
    for visits, effects in ((["New", "Day 10"], [0, known[1]]), ([3, 7], [0, known[2]])):
        events = pd.DataFrame({"ID": 1, "TIME": 0, "VISIT": visits})
        assert_allclose(fit.predict(events).IPRED, 2 + np.array(effects))
    new = fit.predict(chi.Regimen().sample([0]))
    assert new.IPRED.item() == pytest.approx(2)
    assert len(fit.problem.generate(fit, chi.Regimen().sample([0]), individual=1).record) == 1


def test_a_hazard_is_not_simulated_from_the_datas_previous_values():
    data = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "DVID": ["count", "e", "e"], "DV": [2, 0, 0]})
    text = "k = parameter(0.1)\ncount ~ poisson(3)\ne ~ event(k * t * (1 + previous(count, 0)))"
    with pytest.raises(ValueError, match="a hazard can be fitted, but not simulated"):
        problem_of(text, data).simulate()


def test_a_residual_sd_may_end_a_long_chain_of_variables():
    chain = "".join(f"q{i} = q{i + 1} + 0.001 * sd\n" for i in range(1000))
    text = f"sd = parameter(0.5, lower=0)\n{chain}q1000 = sd\ny ~ normal(2 + t, q0)"
    fit, data = problem_of(text).fit("naive_pooled", max_iterations=0), table()
    assert fit.log_likelihood == pytest.approx(stats.norm.logpdf(data.DV, 2 + data.TIME).sum())


@pytest.mark.parametrize("variance", [0, 0.002, 5])
def test_fixing_a_variance_keeps_the_correlation_at_the_start(variance):
    problem = problem_of(BLOCK)
    problem.fix_parameters({"Omega b": variance})
    omega = problem_of(str(problem.model)).fit("focei", max_iterations=0).omega
    assert omega.loc["a", "b"] == pytest.approx(np.sqrt(0.2 * variance))


def test_a_correlation_is_fixed_with_its_variances():
    problem = problem_of(BLOCK)
    problem.fix_parameters({"Omega a": 0.04, "Omega b": 0.09, "Correlation a, b": 0.5})
    assert_allclose(problem.fit("focei").omega, [[0.04, 0.03], [0.03, 0.09]])


def test_a_typical_value_is_fixed_by_the_name_that_its_theta_has():
    text = """
        tv = parameter(2, lower=0)
        share = parameter(0.3, lower=0, upper=1)
        a, b ~ random(0.1, 0, 0.1)
        y ~ normal(tv * exp(a) + expit(logit(share) + b), 1)
    """
    problem = problem_of(text)
    assert problem.likelihood().names[:2] == ["log(tv)", "logit(share)"]
    problem.fix_parameters({"log(tv)": np.log(5), "logit(share)": 0})
    assert [own.value for own in problem.model.parameters if own.fixed] == pytest.approx([5, 0.5])
    problem.fix_parameters({"log(tv)": None})
    assert problem.get_parameter_names()[0] == "tv"
    with pytest.raises(ValueError, match="are the same parameter"):
        problem.fix_parameters({"log(tv)": 1, "tv": 1})


def test_fixing_drops_only_the_parameters_own_prior():
    problem = problem_of(BLOCK)
    problem.set_log_prior(pints.ComposedLogPrior(*[priors.Normal(0.2, 1)] * 5))
    problem.fix_parameters({"mu": 2})
    assert problem.get_log_prior().n_parameters() == 4

    joint = problem_of(BLOCK.replace("0.2)", "0.2, prior=inverse_wishart(5, 0.1, 0, 0.1))"))
    with pytest.raises(ValueError, match="Omega a, b shares a joint prior with"):
        joint.fix_parameters({"Omega a, b": 0})
    joint.fix_parameters({"Omega a": 1, "Omega b": 1, "Omega a, b": 0})
    assert joint.get_log_prior() is None


@pytest.mark.parametrize("name", ["SD a", "Correlation a, b"])
def test_a_prior_on_an_sd_or_a_correlation_reads_back_and_goes_when_fixed(name):
    problem = problem_of(BLOCK)
    problem.set_log_prior({name: priors.Normal(0.4, 1e-3)})
    again = problem_of(str(problem.model))
    omega = again.fit("focei", use_prior=True).omega.to_numpy()
    sds = np.sqrt(omega.diagonal())
    assert (sds[0] if name == "SD a" else omega[0, 1] / sds.prod()) == pytest.approx(0.4, abs=1e-3)
    again.fix_parameters({"Omega a": 1, "Omega a, b": 0})
    assert again.get_log_prior() is None


def test_one_parameter_takes_one_prior_under_all_its_names():
    text = BLOCK + "prior(`SD a`, normal(1, 1))\nprior(`Omega a`, normal(1, 1))"
    with pytest.raises(ValueError, match="line 7: Omega a already has a prior, on line 6"):
        chi.Model(text)


def test_a_fitted_model_keeps_the_bounds_that_its_estimates_are_on():
    text = "a = parameter(2, lower=0, upper=3)\ne ~ random(parameter(0.01, upper=0.02))\n"
    data = table().assign(DV=lambda own: own.DV + 2 * own.ID)
    printed = str(problem_of(text + "y ~ normal(a * exp(e), 1)", data).fit("focei").model)
    assert "parameter(3, lower=0, upper=3)" in printed and "(0.02, upper=0.02)" in printed


@pytest.mark.filterwarnings("ignore::chi_pk.ConvergenceWarning")
@pytest.mark.parametrize("order", [1, -1])
def test_one_subjects_posterior_does_not_depend_on_the_order_of_declarations(order):
    lines = ["mu = parameter(2, prior=normal(0, 3))", "sd = parameter(1, prior=normal(1, 2))"]
    problem = problem_of("\n".join([*lines[::order], "y ~ normal(mu, sd)"]))
    right = stats.norm.logpdf(table().query("ID == 2").DV, 1.5, 0.7).sum()
    right += stats.norm.logpdf(1.5, 0, 3) + stats.norm.logpdf(0.7, 1, 2)
    assert problem.get_log_posterior(2)([1.5, 0.7][::order]) == pytest.approx(right)
    draws = problem.sample(100, 2, seed=1, individual=2)
    assert set(draws.data_vars) == {"mu", "sd"} and len(problem.loo(draws).pointwise) == 4


def test_a_misspelt_constant_of_the_dynamics_does_not_keep_its_files_value():
    oral = chi.library.ModelLibrary().get("one_compartment_first_order")
    end = "\ny ~ normal(central.drug_concentration, 1)"
    for text, message in (
        ("absorbtion_rate = 5", "line 1: nothing reads absorbtion_rate. .*absorption_rate"),
        ("tv = parameter(3)\nCL = 2 * tv", "line 2: nothing reads CL, so tv moves no observation"),
    ):
        with pytest.raises(ValueError, match=message):
            chi.Model(text + end, dynamics=oral)
    shown = "clearance2 = 2 * clearance\nhalf_life = log(2) * central.size / clearance"
    assert "half_life" in str(chi.Model(shown + end, dynamics=oral))
