"""Formulas in the parameters, of fits and posteriors, against the delta method and percentiles."""

import numpy as np
import pandas as pd
import pytest
from drawn_posteriors import draws, problem_of
from fitted_problems import MIXTURE, TRUTH, bolus_problem, bolus_study, mixture_study, text_problem
from numpy.testing import assert_allclose
from scipy import stats

import chi_pk as chi

ERRORS = ["estimate", "se", "rse", "lower", "upper"]


@pytest.fixture(scope="module")
def fit():
    return bolus_problem(bolus_study(12)).fit("focei", TRUTH)


@pytest.fixture(scope="module")
def mixture():
    return text_problem(MIXTURE, mixture_study()).fit("focei")


@pytest.mark.parametrize("method", ["sandwich", "hessian", "sir"])
def test_a_parameter_itself_has_the_row_of_infer(fit, method):
    found = fit.derive({"a": "CL", "b": "`Omega V`"}, method, 0.9, small_sample=True)
    assert_allclose(found, fit.infer(method, 0.9, seed=0).loc[["CL", "Omega V"]], rtol=1e-6)


def test_the_delta_method_allows_for_the_covariance(mixture):
    found = mixture.derive({"k": "tvCL / V", "half_life": "log(2) / k", "two": "2"}, "hessian")
    values = mixture.estimates[["tvCL", "V"]]
    slopes = np.array([-1, 1]) / values.to_numpy()
    rse = np.sqrt(slopes @ mixture.covariance("hessian").loc[values.index, values.index] @ slopes)
    half_life = np.log(2) * values["V"] / values["tvCL"]
    assert_allclose(found["estimate"], [np.log(2) / half_life, half_life, 2])
    assert_allclose(found["rse"], [100 * rse, 100 * rse, 0], rtol=1e-6)
    ends = half_life * np.exp(stats.norm.interval(0.95, scale=rse))
    assert_allclose(found.loc["half_life", ["lower", "upper"]], ends, rtol=1e-4)


def test_what_reads_a_parameter_on_a_bound_has_no_error():
    problem = bolus_problem(bolus_study(12))
    problem.fix_parameters({"Sigma": 0.2})
    fit = problem.fit("focei", {"CL": 1, "V": 20}, bounds={"CL": (None, 1.5)})
    found = fit.derive({"k": "CL / V", "scaled": "V * Sigma"})
    assert found.loc["k", ERRORS[1:]].isna().all()
    assert found.loc["scaled", "se"] == pytest.approx(0.2 * fit.infer().loc["V", "se"])


def test_replicates_that_fail_are_left_out_and_counted(fit):
    rows = pd.DataFrame([fit.parameter_table(None)["estimate"]] * 6, range(6))
    rows = rows.assign(CL=[1, 2, 3, 4, np.nan, 99], converged=[True] * 5 + [False])
    with pytest.warns(UserWarning, match="left out") as caught:
        found = fit.derive({"twice": "2 * CL", "v": "V"}, rows, level=0.5)
    assert len(caught) == 2
    assert found.attrs == {"n_left_out": 1, "n_unidentified": {"twice": 1}}
    right = [np.std([2, 4, 6, 8], ddof=1), 3.5, 6.5]
    assert_allclose(found.loc["twice", ["se", "lower", "upper"]], right)


@pytest.mark.parametrize(
    ("formulas", "cause"),
    [
        ({"k": "Cl / V"}, "Did you mean CL"),
        ({"k": "t * V"}, "t is none"),
        ({"k": "tad()"}, "doses"),
        ({"k": "log(V, base=2)"}, "formula of k"),
        ({"k": "__import__('os')"}, "no function"),
        ({"k": "log(-V)"}, "gives nan"),
        ({"V": "2 * V"}, "another name"),
        ("CL / V", "by name"),
    ],
)
def test_a_wrong_formula_is_refused(fit, formulas, cause):
    with pytest.raises(ValueError, match=cause):
        fit.derive(formulas)


def test_the_shrinkages_and_the_mean_effect(mixture):
    iwres = mixture.inspect(n=20)["IWRES"]
    assert mixture.epsilon_shrinkage.item() == pytest.approx(100 * (1 - iwres.std()))
    etas = mixture.etas["eta"]
    right = [etas.mean(), stats.sem(etas), stats.ttest_1samp(etas, 0).pvalue]
    assert_allclose(mixture.eta_bar.loc["eta"], right)
    row = mixture.parameter_table(None).loc["Omega kappa"]
    kappas = mixture.occasion_effects["kappa"]
    assert row["shrinkage"] == pytest.approx(100 * (1 - kappas.std() / row["sd"]))


def test_an_output_without_weighted_residuals_has_no_shrinkage():
    text = "a = parameter(2)\nn ~ poisson(a)\ny ~ normal(a, 2)"
    rows = pd.DataFrame({"ID": 1, "TIME": range(6), "DVID": [1, 1, 2, 2, 2, 2]})
    rows = rows.assign(DV=[1, 3, 1, 2, 3, 0.1], CENS=[0] * 5 + [1])
    fit = text_problem(text, rows).fit("naive_pooled", max_iterations=0)
    assert_allclose(fit.epsilon_shrinkage[["n", "y"]], [np.nan, 50])
    assert fit.eta_bar.empty


def test_a_posterior_has_the_names_and_tables_of_a_fit():
    rng = np.random.default_rng(1)
    mean, sd, volume = rng.uniform([-2, 0.2, 9], [-1, 0.4, 11], (2, 50, 3)).transpose(2, 0, 1)
    own = rng.lognormal([-2, -1], 0.1, (2, 50, 2))
    problem = problem_of({"k": chi.LogNormalModel()})
    problem.set_units({"k": "1/h"})
    shared = {"Log mean k": mean, "Log std. k": sd, "Pooled V": volume, "Pooled Sigma": 0.5}
    posterior, formulas = draws(shared, {"k": own}), {"CL": "k * V"}

    named = problem.parameter_draws(posterior, formulas)
    assert set(named) == {"k", "Omega k", "V", "Sigma", "CL"}
    assert_allclose(named["CL"], clearance := np.exp(mean) * volume)
    found = problem.derive(posterior, formulas, level=0.8).loc["CL"]
    right = [*np.quantile(clearance, [0.5, 0.1, 0.9]), clearance.std(ddof=1)]
    assert_allclose(found[["estimate", "lower", "upper", "se"]], right)

    table, rates = problem.parameter_table(posterior), np.median(own, axis=(0, 1))
    assert table.loc["k", ["estimate", "unit"]].tolist() == [np.median(np.exp(mean)), "1/h"]
    cv = 100 * np.sqrt(np.expm1(np.quantile(sd**2, [0.5, 0.025, 0.975])))
    assert_allclose(table.loc["Omega k", ["cv", "cv_lower", "cv_upper"]].astype(float), cv)
    shrinkage = 100 * (1 - np.log(rates).std(ddof=1) / np.median(sd))
    assert table.loc["Omega k", "shrinkage"] == pytest.approx(shrinkage)

    records = problem.table(posterior, ["conc", "IWRES"])
    conc = 100 / np.median(volume) * np.exp(-np.outer(rates, [0, 1, 3])).ravel()
    assert_allclose(records["conc"], conc, rtol=1e-6)
    assert problem.epsilon_shrinkage(posterior)["conc"] == pytest.approx(
        100 * (1 - ((5 - conc[[1, 2, 4, 5]]) / 0.5).std(ddof=1))
    )
    mean_effect = np.log(rates).mean() - np.median(mean)
    assert problem.eta_bar(posterior).loc["k", "mean"] == pytest.approx(mean_effect)


def test_a_posterior_at_a_fits_modes_has_its_table(mixture):
    ids = list(map(str, mixture.etas.index))
    kappas = mixture.occasion_effects["kappa"].unstack().to_numpy().T
    dims = mixture.likelihood.quantities.dims
    names = [dims[dim] for dim in mixture.likelihood.quantities.deviations]
    own = {"eta": mixture.etas["eta"].to_numpy(), **dict(zip(names, kappas, strict=True))}
    posterior = draws(mixture.estimates.to_dict(), own, ids, holds="effect")
    columns = ["CL", "group", "kappa", "IPRED", "CWRES"]
    assert_allclose(mixture.problem.table(posterior, columns), mixture.table(columns), atol=1e-6)
    found = mixture.problem.parameter_table(posterior)[["estimate", "shrinkage"]]
    assert_allclose(found, mixture.parameter_table(None)[list(found)], rtol=1e-6)
