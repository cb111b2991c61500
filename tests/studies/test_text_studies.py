"""Studies of models as text, against the same models as components and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from fitted_problems import TRUTH, bolus_problem, covariate_study, grid, levels, text_problem
from scipy.special import expit

import chi_pk as chi
from chi_pk.jobs.runner import generator

BOLUS = """
    tvCL = parameter(2, lower=0)
    tvV = parameter(20, lower=0)
    sd = parameter(0.2, lower=0)
    eta_CL ~ random(0.09)
    eta_V ~ random(0.04)
    CL = tvCL * exp(eta_CL)  # in L/h
    V = tvV * exp(eta_V)
    dot(x) = -CL / V * x
    y ~ normal(x / V, sd)
"""
LABELS = {"CL": "tvCL", "V": "tvV", "Sigma": "sd"}
LABELS |= {"Omega CL": "Omega eta_CL", "Omega V": "Omega eta_V"}
ROWS = covariate_study(30)[0]


@pytest.fixture(scope="module")
def typed():
    return text_problem(BOLUS, ROWS).fit("focei")


@pytest.fixture(scope="module")
def built():
    return bolus_problem(ROWS).fit("focei", TRUTH)


def assert_alike(of_text, of_components):
    """Two tables of fits."""
    assert of_text["converged"].all()
    found, expected = of_text.iloc[:, :6], of_components.iloc[:, :6].rename(columns=LABELS)
    pd.testing.assert_frame_equal(found, expected, rtol=3e-3)


def test_a_bootstrap_and_restarts_are_those_of_components(typed, built):
    assert_alike(*(fit.bootstrap(3, seed=1, stratify="SEX") for fit in (typed, built)))
    assert_alike(*(fit.multistart(2, seed=1).table for fit in (typed, built)))


def test_reestimation_starts_from_the_declared_values(typed):
    table = typed.problem.simulate_and_fit("focei", {"tvV": 25}, n=4, seed=1).table
    true = {"tvCL": 2, "tvV": 25, "sd": 0.2, "Omega eta_CL": 0.09, "Omega eta_V": 0.04}
    assert table["true"].to_dict() == pytest.approx(true)
    assert (table["relative_rmse"][:3] < 15).all()
    assert (table["n_intervals"] == 4).all()


def test_a_text_is_compared_with_components(typed, built):
    table = chi.compare({"text": typed, "components": built})
    assert table["n_parameters"].tolist() == [5, 5]
    assert table["delta"].max() < 1e-3
    reduced = bolus_problem(ROWS)
    reduced.fix_parameters({"V": 20})
    reduced = reduced.fit("focei")
    assert chi.lrtest(reduced, typed)[:2] == pytest.approx((reduced.ofv - built.ofv, 1), abs=1e-3)


@pytest.mark.parametrize(("clearance", "volume"), [("CL", "V"), ("tvCL", "tvV")])
def test_a_search_ends_at_a_text_that_fits_alike(typed, built, clearance, volume):
    own = [{"WT": ["power", "linear"], "AGE": "exponential"}, {"SEX": "categorical"}]
    table, _, fit = typed.search_covariates(dict(zip((clearance, volume), own, strict=True)))
    expected = built.search_covariates(dict(zip(("CL", "V"), own, strict=True))).table
    assert table["decision"].tolist() == expected["decision"].tolist()
    np.testing.assert_allclose(table["ofv"], expected["ofv"], atol=2e-3)
    text = str(fit.model)
    assert f'{volume}_SEX_F * (SEX == "f"))' in text
    assert "# in L/h" in text
    assert text_problem(text, ROWS).fit("focei").ofv == pytest.approx(fit.ofv, abs=1e-3)


def test_effects_on_a_variable_join_its_mean(typed):
    wanted = {"CL": {"WT": "power", "AGE": "exponential"}, "V": {"SEX": "categorical"}}
    _, effects, fit = typed.search_covariates(wanted, forward=1, backward=None)
    assert fit.likelihood.submodels.names == ["eta_CL", "eta_V", "sd"]
    own, subjects = fit.estimates, ROWS.groupby("ID").first()
    weight, age, _ = effects["reference"]
    factor = (subjects["WT"] / weight) ** own["CL_WT"]
    factor *= np.exp(own["CL_AGE"] * (subjects["AGE"] - age))
    expected = own["tvCL"] * factor * np.exp(fit.etas["eta_CL"])
    np.testing.assert_allclose(fit.individual_parameters["CL"], expected)


def test_a_search_serves_a_block_that_states_its_means(built):
    text = BOLUS.replace("eta_CL ~ random(0.09)", "s = parameter(0.3, lower=0)").replace(
        "CL = tvCL * exp(eta_CL)", "CL ~ random(mean=log(tvCL), sd=s, link=log)"
    )
    wanted = {"CL": {"WT": "power"}}
    found = text_problem(text, ROWS).fit("focei").search_covariates(wanted).fit.estimates
    expected = built.search_covariates(wanted).fit.typical_values
    np.testing.assert_allclose(found[["tvCL", "CL_WT"]], expected[["CL", "CL_WT"]], rtol=2e-3)


@pytest.mark.parametrize("name", ["F", "tvF"])
def test_a_fraction_keeps_below_one_and_within_its_bounds(name):
    """The effect on tvF takes it out of the random effect's mean, which changes θ's scale."""
    rng, x = np.random.default_rng(1), np.linspace(-1, 1, 21)
    fractions = expit(1.5 + 2 * x + rng.normal(0, 0.2, 21))
    rows = grid(rng.normal(fractions[:, None], 0.01, (21, 3))).assign(X=np.repeat(x, 3))
    text = """
        tvF = parameter(0.6, lower=0, upper=1)
        sd = parameter(0.02, lower=0)
        eta ~ random(0.5)
        F = expit(logit(tvF) + eta)
        y ~ normal(F, sd)
    """
    base = text_problem(text, rows).fit("focei", bounds={"tvF": (0.55, 0.8)})
    fit = base.search_covariates({name: {"X": "exponential"}}).fit
    assert fit.estimates["tvF"] == pytest.approx(0.8)
    assert fit.estimates[f"{name}_X"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(("name", "message"), [("Cl", "Did you mean CL"), ("x", "none of the")])
def test_a_wrong_variable_is_named(typed, name, message):
    with pytest.raises(ValueError, match=message):
        typed.search_covariates({name: {"WT": "power"}})


def test_a_mixture_is_resampled_and_searched():
    """The classes lie far apart, so a share's estimate is a count."""
    is_high, arms = np.repeat([1, 0, 1, 0], [12, 3, 3, 12]), np.repeat(["a", "b"], 15)
    values = np.random.default_rng(1).normal(10.0 * is_high[:, None], 1, (30, 3))
    text = """
        p = parameter(0.4, lower=0, upper=1)
        high = parameter(9)
        sd = parameter(1, lower=0)
        eta ~ random(0.01, fixed=True)
        group ~ mixture(p, 1 - p)
        y ~ normal((high if group == 1 else 0) + eta, sd)
    """
    problem = text_problem(text, grid(values).assign(ARM=np.repeat(arms, 3)))
    fit = problem.fit("focei")
    shares = [is_high[generator(1, number).choice(30, 30)].mean() for number in range(3)]
    np.testing.assert_allclose(fit.bootstrap(3, seed=1)["p"], shares, atol=2e-3)
    found = fit.search_covariates({"p": {"ARM": "categorical"}}).fit.estimates
    assert found[["p", "p_ARM_B"]].tolist() == pytest.approx([0.8, np.log(1 / 16)], abs=0.01)
    table = problem.simulate_and_fit("focei", n=3, seed=1).table
    assert table.loc["high", "mean"] == pytest.approx(9, abs=0.4)


def test_a_resample_with_fewer_occasions_is_the_fit_of_its_own_table():
    rows = grid(levels(8, 6)).assign(
        OCC=lambda rows: rows["TIME"] // np.where(rows["ID"] > 1, 3, 2)
    )
    rows["DV"] += np.random.default_rng(1).normal(0, 2, (9, 3))[rows["ID"], rows["OCC"].astype(int)]
    text = """
        mu = parameter(10, prior=normal(8, 1))
        sd = parameter(1, lower=0)
        eta ~ random(2)
        kappa ~ random(2, by=OCC)
        y ~ normal(mu + eta + kappa, sd)
    """
    table = text_problem(text, rows).fit("focei", use_prior=True).bootstrap(4, seed=2)
    chosen = [generator(2, number).choice(8, 8) for number in range(4)]
    assert not all(0 in own for own in chosen)
    for own, (_, row) in zip(chosen, table.iterrows(), strict=True):
        fit = text_problem(text, chi.read_events(rows).select(own)).fit("focei", use_prior=True)
        assert row[fit.estimates.index].tolist() == pytest.approx(fit.estimates.tolist(), abs=0.01)


def test_a_resample_without_the_other_level_cannot_tell_a_level_from_the_base():
    rows = grid(levels(6, between=0.1))
    rows["ARM"] = np.where(rows["ID"] == 1, "a", "b")
    text = 'mu = parameter(9)\ne = parameter(1)\ny ~ normal(mu + e * (ARM == "b"), 1)'
    with pytest.warns(UserWarning, match="mu in 2, e in 2"):
        table = text_problem(text, rows).fit("naive_pooled").bootstrap(6, seed=1)
    lacking = [0 not in generator(1, number).choice(6, 6) for number in range(6)]
    assert any(lacking)
    assert table["e"].isna().tolist() == table["mu"].isna().tolist() == lacking


def test_a_markov_element_is_recovered_across_missing_values():
    """Drawing the missing values too would leave the fit with the square of the slope."""
    values = np.tile([1.0, np.nan], (40, 10))
    text = "a = parameter(0.6)\nsd = parameter(1, lower=0)\ny ~ normal(a * previous(y, 0), sd)"
    table = text_problem(text, grid(values)).simulate_and_fit("naive_pooled", n=5, seed=1).table
    assert table["mean"].tolist() == pytest.approx([0.6, 1], abs=0.06)


def test_a_density_that_cannot_be_drawn_is_not_reestimated():
    problem = text_problem("a = parameter(1)\ny ~ log_density(a, -(y - a)^2)", grid(levels(3)))
    with pytest.raises(ValueError, match="y cannot be simulated"):
        problem.simulate_and_fit("naive_pooled", n=2)


def test_a_text_on_a_network_is_cross_validated():
    times = np.linspace(0, 2, 8)
    rows = grid(np.random.default_rng(1).normal(np.sin(2 * times), 0.05, (4, 8)), times)
    dynamics = chi.EquationModel("f = nn(t)", ["f"], networks={"nn": chi.MLP(1, 3, 1)})
    model = chi.Model("sd = parameter(0.1, lower=0)\ny ~ normal(f, sd)", dynamics=dynamics)
    problem = chi.ProblemModellingController(model)
    problem.set_data(rows)
    chosen = problem.cross_validate("naive_pooled", [0.01, 100], folds=2, restarts=2)
    assert chosen.l2 == 0.01
    assert chosen.fit.estimates["sd"] == pytest.approx(0.05, rel=0.4)
