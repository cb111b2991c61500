"""Reports and figures of models that are given as text."""

import html
import re
import warnings

import numpy as np
import pytest
from fitted_problems import MIXTURE, bolus_study, mixture_study, text_problem

import chi_pk as chi

LAPLACIAN = """
    tvCL = parameter(2, lower=0, prior=lognormal(1, 1))
    V = parameter(20, lower=0, prior=lognormal(3, 1))
    eta ~ random(0.1, fixed=True)
    dot(x) = -tvCL * exp(eta) / V * x
    y ~ log_density(x / V, -sqrt(0.01 + (y - x / V)^2) / 0.2)
"""


def page_of(report, folder):
    report(folder / "report.html")
    page = (folder / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    assert not re.findall('class="missing">.*', page)
    return page


def sampled(problem):
    with warnings.catch_warnings(action="ignore"):
        return problem.sample(30, 2, "laplace", seed=1)


def test_a_mixtures_report_has_its_text_its_classes_and_the_priors_in_use(tmp_path):
    problem = text_problem(MIXTURE, mixture_study())
    fit = problem.fit("focei", use_prior=True)
    page = page_of(fit.report, tmp_path)
    assert str(problem.model) in html.unescape(page)
    assert "<b>of the slow" not in page
    share = f"{1 - fit.estimates['p']:.1%}"
    assert f"Class 2</th><td>{share}</td><td>{fit.classes[2].mean():.1%}</td><td>6</td>" in page
    assert all(f"<h2>{title}</h2>" in page for title in ("VPC", "Covariate effects", "Residuals"))
    unused = problem.fit("focei", max_iterations=0)
    assert "prior=" not in page_of(lambda path: unused.report(path, vpc=False), tmp_path)


def test_a_mixtures_posterior_is_reported_under_the_declared_names(tmp_path):
    problem = text_problem(MIXTURE, mixture_study(6))
    names = ["V", "fast", "renal", "sd", "Omega eta", "Omega kappa"]
    medians = np.log([20, 4, 0.7, 0.1, 0.02, 0.02])
    priors = {name: chi.priors.LogNormal(m, 0.2) for name, m in zip(names, medians, strict=True)}
    problem.set_log_prior(priors | {"p": chi.priors.Beta(4, 2)})
    with pytest.warns(chi.ConvergenceWarning):
        posterior = problem.sample(20, 2, seed=1)
    page = page_of(lambda path: problem.report(posterior, path), tmp_path)
    (median,) = re.findall("Omega eta</th><td>(.*?)</td>", page)
    assert float(median) == pytest.approx(float(posterior["Omega eta"].median()), rel=0.001)
    assert re.search("Class 2</th>.*<td>2</td>", page)


def test_what_cannot_be_simulated_says_why_it_has_no_check(tmp_path):
    problem, why = text_problem(LAPLACIAN, bolus_study(6)), "y cannot be simulated"
    page = page_of(problem.fit("laplace").report, tmp_path)
    assert f"There is no VPC. {why}" in page
    assert f"There is no NPDE. {why}" in page
    posterior = sampled(problem)
    page = page_of(lambda path: problem.report(posterior, path), tmp_path)
    assert f"There is no predictive check. {why}" in page


def test_a_column_of_text_is_one_covariate_against_its_commonest_level():
    text = """
        a = parameter(2)
        level = a * (3 if RF == "mild" else 1) * (6 if RF == "severe" else 1)
        y ~ normal(level, 1)
    """
    rows = bolus_study(4).query("EVID == 0")
    rows["RF"] = rows["ID"].map({1: "mild", 2: "mild", 3: "severe", 4: "none"})
    fit = text_problem(text, rows).fit("naive_pooled", max_iterations=0)
    effects = fit.covariate_effects(None)
    assert effects[["value", "reference"]].to_numpy().tolist() == [
        ["none", "mild"],
        ["severe", "mild"],
    ]
    assert effects["ratio"].tolist() == pytest.approx([1 / 3, 2])
    assert "RF severe against mild" in fit.plot("forest", method=None).to_json()


def test_a_diagram_of_a_text_shades_the_state_behind_its_prediction():
    model = chi.Model("dot(a) = -a\ndot(b) = a - 2 * b\ny ~ normal(b / 3, 1 + a)")
    layout = chi.plots.diagram_figure(model).layout
    assert [box.fillcolor == "white" for box in layout.shapes] == [True, False]
    assert "Dose" in [note.text for note in layout.annotations]
