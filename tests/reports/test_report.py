import hashlib
import html
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from fitted_problems import BOLUS, LINE, TRUTH, bolus_problem, bolus_study, grid, problem_of

import chi_pk as chi
from chi_pk.face.fit import Fit
from chi_pk.plots.page import figures_in
from chi_pk.prediction.grids import Sketch
from chi_pk.reports.subjects import thinned

MARKUP = "</script><img src=x onerror=alert(1)>%{y}"
ALLOMETRIC = "CLi = CL * (WT / 70)^a\ndot(x) = -CLi * y\ny = x / (V * WT / 70)"


def study():
    rows = bolus_study(21)
    return rows.assign(WT=48.0 + 2 * rows["ID"], SEX=rows["ID"] % 3 // 2)


@pytest.fixture(scope="module")
def fit():
    rows = study().rename(columns={"SEX": MARKUP})
    rows["ID"] = rows["ID"].astype(str).replace("1", MARKUP)
    return bolus_problem(rows[rows["WT"] < 70]).fit("focei", initial={**TRUTH, "CL": 3.21})


@pytest.fixture(scope="module")
def covariate_fit():
    effect = chi.LinearCovariateModel(cov_names=["SEX"])
    volume = chi.CovariatePopulationModel(chi.LogNormalModel(), effect)
    volume.set_population_parameters([[0, 0]])
    population = {"CL": chi.LogNormalModel(), "V": volume}
    problem = problem_of(ALLOMETRIC, study(), population, covariates=["WT"])
    return problem.fit("focei", initial={**TRUTH, "a": 0.5})


@pytest.fixture(scope="module")
def sampled():
    problem = bolus_problem(bolus_study(6))
    names = problem.get_parameter_names()
    positive = {name: chi.priors.Normal(0, 1, lower=0) for name in names}
    problem.set_log_prior(positive | {"Log mean V": chi.priors.Normal(3, 0.5)})
    with warnings.catch_warnings(action="ignore"):
        return problem, problem.sample(40, 2, seed=4321)


def body(path):
    return path.read_text(encoding="utf-8").partition("<body>")[2]


def written(fit, folder, **options):
    fit.report(folder / "report.html", **options)
    return body(folder / "report.html")


def texts(page, kind):
    return [
        html.unescape(text) for text in re.findall(f'class="{kind}">.*?</strong> (.*)</p>', page)
    ]


def named(figure, name):
    return [trace for trace in figure.data if trace.name == name]


def test_the_report_holds_what_repeats_the_run_and_keeps_text_as_text(fit, tmp_path):
    page = written(fit, tmp_path, title=MARKUP, units={"y": MARKUP})
    assert not texts(page, "missing")
    assert "<img" not in page
    assert f"<td>3.21</td><td>{fit.typical_values['CL']:.4g}</td>" in page
    table = fit.problem.study.table.to_frame().to_csv(index=False, lineterminator="\n")
    assert hashlib.sha256(table.encode()).hexdigest() in page
    assert f"numpy {np.__version__}" in page


def test_one_name_serves_all_tables_and_the_models_text_gives_it(covariate_fit, tmp_path):
    page = written(covariate_fit, tmp_path, vpc=False)
    assert "tvCL = parameter(lower=0)  # In the tables: CL\n" in page
    assert "Log mean CL" not in page
    assert "Log std." not in page
    assert "No visual predictive check was asked for." in page
    (omega,) = (t for t in covariate_fit.plot("convergence").data if t.xaxis == "x9")
    assert omega.y[-1] == pytest.approx(covariate_fit.omega.loc["V", "V"])


def test_a_sketch_of_a_long_regimen_has_true_peaks_and_troughs_at_few_times():
    rows = bolus_study(2).assign(II=lambda rows: 1.0 * (rows["AMT"] > 0))
    rows = rows.assign(ADDL=999 * rows["II"], TIME=1000 * rows["TIME"] / rows["TIME"].max())
    individuals = bolus_problem(rows).fit("fo", TRUTH, max_iterations=0).individuals
    whole, sketch = (individuals.curves(own) for own in (40, Sketch(40, np.array([40, 40]))))
    assert len(sketch) < 1000 < len(whole) / 10
    ends = [own.groupby("ID")["IPRED"].agg(["min", "max"]) for own in (whole, sketch)]
    np.testing.assert_allclose(*ends, rtol=1e-3)


def test_thinning_keeps_each_curves_peaks_troughs_ends_and_observed_times():
    times = np.arange(1001.0)
    saw = pd.DataFrame({"ID": 1, "DVID": "y", "TIME": times, "IPRED": times % 50})
    curves = pd.concat([saw, saw[:30].assign(ID=2)], ignore_index=True)
    kept = thinned(curves, curves.head(1).assign(TIME=123.0), 40)
    first = kept[kept["ID"] == 1]
    assert len(first) <= 43
    assert {0, 123, 1000} <= set(first["TIME"])
    assert (first["IPRED"] == 49).sum() == 19  # The observation takes the room of a stretch.
    assert len(kept) - len(first) == 30


@pytest.mark.slow
def test_a_thousand_subjects_with_long_regimens_stay_under_15_mb(tmp_path):
    rows = bolus_study(1000).assign(
        ADDL=lambda rows: 95 * rows["EVID"], II=lambda rows: rows["EVID"] / 4
    )
    fit = bolus_problem(rows).fit("focei", TRUTH, max_iterations=0)
    page = written(fit, tmp_path)
    assert not texts(page, "missing")
    assert '"Subject 1000"' in page
    assert (tmp_path / "report.html").stat().st_size < 15e6


def test_a_few_late_samples_do_not_crowd_the_bands_of_a_vpc():
    rows = bolus_study(8)
    rows.loc[8, "TIME"] = 900
    fit = bolus_problem(rows).fit("focei", TRUTH, max_iterations=0)
    assert fit.plot("vpc", n=20).layout.xaxis.type == "log"
    rows.loc[1, "TIME"] = 0
    figure = bolus_problem(rows).fit("focei", TRUTH, max_iterations=0).plot("vpc", n=20)
    assert figure.layout.xaxis.range[1] < 40
    assert "beyond the ends" in figure.layout.title.text


def test_a_loaded_fit_writes_the_same_page(covariate_fit, tmp_path):
    covariate_fit.save(tmp_path / "fit.nc")
    assert written(chi.load(tmp_path / "fit.nc"), tmp_path) == written(covariate_fit, tmp_path)


def test_warnings_come_first_and_a_failed_part_loses_nothing_else(tmp_path, monkeypatch):
    with pytest.warns(chi.ConvergenceWarning):
        fit = bolus_problem().fit("focei", initial={**TRUTH, "CL": 9}, max_iterations=1)
    monkeypatch.setattr(Fit, "vpc", lambda *_, **__: 1 / 0)
    page = written(fit, tmp_path)
    assert page.index("did not converge") < page.index("<nav>")
    assert texts(page, "missing") == ["ZeroDivisionError: division by zero"]
    assert "VPC" in texts(page, "warning")[-1]
    assert "<h2>Random effects</h2>" in page


def test_an_interrupted_report_leaves_the_earlier_one(fit, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    (tmp_path / "report.html").write_text(earlier := "<!DOCTYPE html><footer>Made with chi-pk 0.")
    monkeypatch.setattr(Fit, "inspect", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.report(tmp_path / "report.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == [earlier]


def test_subjects_curves_follow_the_closed_form_and_other_fits_are_matched_by_id(covariate_fit):
    base = bolus_problem(study()[study()["ID"] > 3]).fit("focei", initial={**TRUTH, "CL": 3})
    figure = base.plot("subjects", ids=[7], others={"full": covariate_fit})
    full = covariate_fit.individual_parameters.loc[7]
    parameters = {
        "Initial": (3, 20),
        "Population": base.typical_values[["CL", "V"]],
        "Individual": base.individual_parameters.loc[7, ["CL", "V"]],
        "Individual, full": (full["CL"] * (62 / 70) ** full["a"], full["V"] * 62 / 70),
    }
    for name, (CL, V) in parameters.items():
        (curve,) = named(figure, name)
        np.testing.assert_allclose(curve.y, 100 / V * np.exp(-CL / V * curve.x), rtol=1e-6)


def test_repeated_doses_are_marked_until_a_reset():
    rows = bolus_study(3).assign(ADDL=0, II=0.0)
    rows.loc[0, ["ADDL", "II"]] = 100, 5
    rows.loc[7, "EVID"] = 3  # at 18 h
    fit = bolus_problem(rows).fit("focei", initial=TRUTH, max_iterations=0)
    assert list(named(fit.plot("subjects", ids=1), "Dose")[0].x) == [0, 5, 10]


def test_residuals_go_against_any_column(covariate_fit):
    (points,) = named(covariate_fit.plot("residuals", pairs=[("CWRES", "WT")]), "Measured")
    np.testing.assert_array_equal(points.x, np.repeat(np.arange(50, 92, 2), 8))
    np.testing.assert_array_equal(points.y, covariate_fit.inspect()["CWRES"])


@pytest.mark.parametrize(
    ("pairs", "message"),
    [([("WT", "CWRES")], r"give \('CWRES', 'WT'\)"), (("CWRES", "WT"), "must be a list such as")],
)
def test_a_pair_that_does_not_start_with_its_residual_is_refused(covariate_fit, pairs, message):
    with pytest.raises(ValueError, match=message):
        covariate_fit.plot("residuals", pairs=pairs)


def test_a_slope_has_one_name_for_readers_and_calls_take_its_own_too(covariate_fit, tmp_path):
    own, title = "Log mean V SEX", "SEX on V"
    row = covariate_fit.parameter_table().loc[title, ["estimate", "se"]]
    assert row.tolist() == covariate_fit.infer().loc[own, ["estimate", "se"]].tolist()
    derived = covariate_fit.derive({"old": f"`{own}`", "new": f"`{title}`"}, None)
    assert derived["estimate"].tolist() == [row["estimate"]] * 2
    problem = covariate_fit.problem
    problem.fix_parameters({title: 0.1})
    assert own not in problem.get_parameter_names()
    covariate_fit.report(tmp_path / "page.html", vpc=False)
    for text in (str(covariate_fit), body(tmp_path / "page.html")):
        assert title in text
        assert own not in text


def test_covariate_effects_follow_their_formulas(covariate_fit):
    effects = covariate_fit.covariate_effects(n=4000).set_index(["parameter", "value"])
    assert len(effects) == 5
    a, sex = (covariate_fit.infer().loc[name] for name in ("a", "Log mean V SEX"))
    ends = ["estimate", "lower", "upper"]
    found = effects[["ratio", "lower", "upper"]]
    np.testing.assert_allclose(found.loc["V", 1], np.exp(sex[ends]), rtol=0.02)
    np.testing.assert_allclose(found.loc["CLi", 88], (88 / 70) ** a[ends], rtol=0.02)
    np.testing.assert_allclose(found.loc["V * WT / 70", 52], 52 / 70)


def test_a_report_shows_derived_quantities_and_a_forest_of_exposure(covariate_fit, tmp_path):
    regimen = chi.Regimen().dose(100, interval=24, steady_state=1)
    exposure = {"regimen": regimen, "reference": {"WT": 70}, "values": {"WT": [35]}}
    options = {"derived": {"k": "CL / V"}, "units": {"k": "1/h", "WT": "kg"}, "vpc": False}
    page, values = (
        written(covariate_fit, tmp_path, exposure=exposure, **options),
        covariate_fit.typical_values,
    )
    assert f">k</th><td>{values['CL'] / values['V']:.4g}</td><td>1/h</td>" in page
    layout = figures_in(page)["covariate-effects-on-exposure"]["layout"]
    assert "under 100 at 0 and every 24 at steady state." in page
    row = layout["yaxis"]["ticktext"].index("<b>auc</b>, WT 35 against 70 kg")
    assert layout["yaxis2"]["ticktext"][row].startswith(f"{2 ** values['a']:.3g} (")
    with pytest.raises(ValueError, match="must be a Regimen"):
        written(covariate_fit, tmp_path, exposure={"window": (0, 24)})


def test_a_posteriors_report_has_its_priors_seed_and_findings(sampled, tmp_path):
    problem, posterior = sampled
    options = {
        "derived": {"half_life": "log(2) * V / CL"},
        "units": {"CL": "L/h", "half_life": "h"},
    }
    problem.report(posterior, tmp_path / "report.html", **options)
    page = body(tmp_path / "report.html")
    CL, V = np.exp(posterior["Log mean CL"].values), np.exp(posterior["Log mean V"].values)
    assert f">CL</th><td>{np.median(CL):.4g}</td><td>L/h</td>" in page
    assert f">half_life</th><td>{np.median(np.log(2) * V / CL):.4g}</td><td>h</td>" in page
    assert "half_life (h)" in str(figures_in(page)["pairs-with-derived-quantities"]["layout"])
    assert "The 2 chains of 40 draws did not converge." in page
    assert "Log mean" not in page
    assert not texts(page, "missing")
    assert "effective sample size" in " ".join(texts(page, "warning"))
    assert "prior=normal(3, 0.5)" in page
    assert "Sigma = parameter(lower=0, prior=normal(0, 1, lower=0))" in page
    assert "<td>4321</td>" in page


@pytest.mark.parametrize("kind", ["one subject", "fixed population", "smc"])
def test_other_posteriors_report_whole(kind, tmp_path):
    problem, options = problem_of(BOLUS, bolus_study(3)), {"individual": 2}
    priors = {name: chi.priors.LogNormal(np.log(value), 0.3) for name, value in TRUTH.items()}
    if kind == "fixed population":
        problem, options = bolus_problem(bolus_study(3)), {}
        problem.fix_parameters(dict.fromkeys(problem.get_parameter_names(), 0.9))
    else:
        problem.set_log_prior(priors)
    with warnings.catch_warnings(action="ignore"):
        posterior = problem.sample(30, 2, "smc" if kind == "smc" else "nuts", seed=1, **options)
    problem.report(posterior, tmp_path / "report.html")
    assert not texts(body(tmp_path / "report.html"), "missing")


@pytest.mark.parametrize("method", ["naive_averaged", "two_stage", "saem"])
def test_other_methods_report_whole(method, tmp_path):
    fit = bolus_problem(bolus_study(8)).fit(method, initial=TRUTH, seed=1)
    assert not texts(written(fit, tmp_path), "missing")


@pytest.mark.parametrize(
    "error",
    [chi.PoissonErrorModel(), chi.OrdinalErrorModel(3), chi.TimeToEventErrorModel(repeated=True)],
)
def test_discrete_data_report_whole(error, tmp_path):
    values = 2 * np.random.default_rng(0).integers(2, size=(12, 5))
    rows = grid(values).assign(EVID=lambda rows: 2 * (rows["TIME"] == 0))
    problem = problem_of(LINE, rows, {"slope": chi.LogNormalModel()}, error)
    problem.fix_parameters({"base": 0})
    fit = problem.fit("laplace", initial={"slope": 0.3}, max_iterations=0)
    page = written(fit, tmp_path)
    assert not texts(page, "missing")
    assert ("not on the scale of their" in page) != isinstance(error, chi.PoissonErrorModel)
    assert all(f"<h2>{title}</h2>" in page for title in ("Subjects", "Predictions", "Residuals"))


def test_a_networks_weights_are_counted_and_not_listed(tmp_path):
    equations = BOLUS.replace("-CL / V", "-CL / V * exp(nn(y))")
    model = chi.EquationModel(equations, ["y"], networks={"nn": chi.MLP(1, 12, 12, 1)})
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(bolus_study(4))
    with pytest.warns(chi.ConvergenceWarning):
        fit = problem.fit("naive_pooled", initial=TRUTH, max_iterations=2)
    page = written(fit, tmp_path)
    assert not texts(page, "missing")
    assert "193 network weights" in page
    assert "a 1-12-12-1 tanh network with 193 weights" in page
    assert "nn.w" not in page


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot("residual"), "residuals"),
        (lambda fit: fit.plot("subjects", ids=[99]), "no subject 99"),
        (lambda fit: fit.plot("forest"), "No covariate"),
        (lambda fit: fit.plot("data", units={"conc": "mg/L"}), "unit for 'conc'"),
        (lambda fit: fit.report("no/such/folder.html"), "folder that exists"),
    ],
)
def test_bad_input_is_named(fit, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit)
