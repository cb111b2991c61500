"""A text's fit answers as the same model's does when components build it."""

import numpy as np
import pandas as pd
import pytest
from fitted_problems import bolus_study, problem_of, text_problem
from numpy.testing import assert_allclose

import chi_pk as chi

TEXT = """
    tvCL = parameter(2, lower=0)
    tvV = parameter(20, lower=0)
    power = parameter(0.1)
    sd = parameter(0.3, lower=0)
    eta_CL ~ random(0.09)
    eta_V ~ random(0.09)
    kappa ~ random(0.02, by=OCC)
    CL = tvCL * (WT / 70)^power * exp(eta_CL + kappa)
    V = tvV * exp(eta_V)
    dot(x) = -CL / V * x
    conc = x / V
    y ~ normal(conc, sd)
"""
NAMES = {"CL": "tvCL", "V": "tvV", "Log mean CL LWT": "power", "Sigma": "sd"}
NAMES |= {"Omega CL": "Omega eta_CL", "Omega V": "Omega eta_V"}
NAMES |= {"Omega CL between occasions": "Omega kappa"}


def with_columns(rows):
    return rows.assign(LWT=np.log(rows["WT"] / 70), OCC=1 + (rows["TIME"] > 6))


def study():
    rows = bolus_study(16)
    late = np.random.default_rng(0).normal(0, 0.02, 17)[rows["ID"]] * (rows["TIME"] - 6).clip(0)
    return with_columns(rows.assign(WT=50.0 + 3 * rows["ID"], DV=rows["DV"] * np.exp(late)))


def typed(text=TEXT, rows=None):
    return text_problem(text, study() if rows is None else rows)


@pytest.fixture(scope="module")
def fits():
    effect = chi.LinearCovariateModel(cov_names=["LWT"])
    clearance = chi.CovariatePopulationModel(chi.LogNormalModel(), effect)
    clearance.set_population_parameters([[0, 0]])
    lego = problem_of("dot(x) = -CL / V * x\ny = x / V", study())
    lego.set_population_model({"CL": clearance, "V": chi.LogNormalModel()})
    lego.set_occasions("OCC", "CL")
    return typed().fit("focei"), lego.fit("focei")


def test_estimates_errors_and_profiles(fits):
    text, lego = fits
    assert text.ofv == pytest.approx(lego.ofv, abs=1e-4)
    own, other = text.infer(), lego.infer().rename(NAMES)
    assert_allclose(own.loc[other.index], other, rtol=5e-3, atol=1e-4)
    assert_allclose(text.estimates[own.index], own["estimate"])
    assert_allclose(text.profile(["tvCL", "sd"]), lego.profile(["CL", "Sigma"]), rtol=2e-3)
    assert text.iterations.iloc[-1][own.index].tolist() == pytest.approx(own["estimate"].tolist())


def test_residuals_and_covariate_effects(fits):
    text, lego = fits
    columns = ["PRED", "IPRED", "WRES", "IWRES", "CWRES"]
    assert_allclose(text.inspect(50)[columns], lego.inspect(50)[columns], atol=5e-3)
    row = text.covariate_effects(None).iloc[0]
    assert (row["parameter"], row["covariate"]) == ("CL", "WT")
    ratio = (row["value"] / row["reference"]) ** text.estimates["power"]
    assert row["ratio"] == pytest.approx(ratio)


@pytest.mark.parametrize("weight_changes", [False, True])
def test_a_known_subject_keeps_its_effects_in_another_table(fits, weight_changes):
    """A weight that changes cannot join the subject's mean, so ψ has another layout there."""
    text, _ = fits
    weights = [90.0, 90.0, 90.0 + 10 * weight_changes]
    rows = {"ID": 3, "TIME": [0, 2, 8], "AMT": [50, 0, 0], "WT": weights, "OCC": [2, 2, 7]}
    values, eta = text.estimates, text.etas.loc[3]
    effects = eta["eta_CL"] + np.array([text.occasion_effects.loc[(3, 2), "kappa"], 0])
    clearances = values["tvCL"] * (np.array(weights[1:]) / 70) ** values["power"] * np.exp(effects)
    volume = values["tvV"] * np.exp(eta["eta_V"])
    expected = 50 / volume * np.exp(-np.cumsum(clearances * [2, 6]) / volume)
    assert_allclose(text.predict(pd.DataFrame(rows))["IPRED"], expected, rtol=1e-6)


def test_the_fitted_model_simulates_without_further_values(fits):
    text, _ = fits
    again = typed(str(text.model)).simulate(n=2, seed=1)
    assert_allclose(again["DV"], text.simulate(2, seed=1)["DV"], rtol=1e-6)


@pytest.mark.parametrize("method", ["naive_pooled", "naive_averaged"])
def test_naive_methods_fix_the_variances_at_zero(method):
    fit = typed().fit(method)
    assert fit.converged
    assert list(fit.estimates.index) == ["tvCL", "tvV", "power", "sd"]
    assert not fit.omega.to_numpy().any()


def test_two_stage_needs_a_typical_value_for_each_effect():
    plain = TEXT.replace("kappa ~ random(0.02, by=OCC)", "kappa = 0")
    fit = typed(plain.replace(" + kappa", "")).fit("two_stage")
    logs = np.log(fit.individual_parameters["V"])
    assert fit.estimates["tvV"] == pytest.approx(np.exp(logs.mean()))
    assert fit.omega.loc["eta_V", "eta_V"] == pytest.approx(logs.var())
    with pytest.raises(ValueError, match="typical value of its own"):
        typed(plain.replace("exp(eta_V)", "(1 + tanh(eta_V))")).fit("two_stage")


def test_fixing_takes_declared_names_and_leaves_the_callers_model():
    model = chi.Model(TEXT)
    problem = chi.ProblemModellingController(model)
    problem.fix_parameters({"tvV": 21, "Omega kappa": 0.01})
    problem.set_data(study())
    fit = problem.fit("focei")
    assert fit.typical_values["tvV"] == 21
    assert not {"tvV", "Omega kappa"} & set(fit.estimates.index)
    assert model == chi.Model(TEXT)
    with pytest.raises(ValueError, match=r"'tvv' is none.*tvV"):
        problem.fix_parameters({"tvv": 1})


def test_a_posterior_holds_the_declared_names_and_gives_the_texts_variables():
    problem = typed(rows=study().query("ID <= 8"))
    wide, half = chi.priors.LogNormal(1, 2), chi.priors.Normal(0, 0.2, lower=0)
    variances = ("Omega eta_CL", "Omega eta_V", "Omega kappa")
    problem.set_log_prior(
        {("tvCL", "tvV", "sd"): wide, "power": chi.priors.Normal(0, 1), variances: half}
    )
    with pytest.warns(chi.ConvergenceWarning):
        draws = problem.sample(20, 2, seed=1)
    assert set(problem.get_parameter_names()) <= set(draws.data_vars)
    generated = problem.generate(draws, variables=["V", "eta_V", "tvV"])
    own, eta = generated.isel(record=-1), draws["eta_V"].sel(individual="8")
    assert_allclose(own["eta_V"], eta, atol=1e-9)
    assert_allclose(own["tvV"], draws["tvV"])
    assert_allclose(own["V"], draws["tvV"] * np.exp(eta))
    assert float(draws["tvV"].mean()) == pytest.approx(20, rel=0.25)
    assert set(problem.sample_prior(5, seed=1).data_vars) == set(problem.get_parameter_names())
    with pytest.warns(chi.ConvergenceWarning):
        longer = problem.sample(10, extend=draws, seed=2)
    assert_allclose(longer["eta_V"].isel(draw=slice(20)), draws["eta_V"], atol=1e-9)
