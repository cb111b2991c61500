"""Starts that are found from the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import chi_pk as chi

ORAL = """
    dot(depot) = -ka * depot
    dot(central) = ka * depot - CL * exp(b * WT) / V * central
    lag(depot) = L
    y = central / V
"""


def problem_of(equations, data, covariates=(), error=chi.CombinedGaussianErrorModel):
    problem = chi.ProblemModellingController(
        chi.EquationModel(equations, ["y"], covariates), error()
    )
    problem.set_data(data)
    return problem


def start_of(problem):
    return problem.fit("laplace", max_iterations=0).estimates


def theophylline():
    return chi.library.DataLibrary().theophylline()


def design():
    rows = pd.DataFrame({"ID": np.repeat(range(100), 6), "TIME": np.tile(range(1, 7), 100)})
    return rows.assign(EVID=0, X=np.random.default_rng(0).uniform(0, 4e9, len(rows)))


@pytest.mark.parametrize(
    ("time", "dose", "level", "weight"), [(3600, 1e6, 1, 1), (1 / 24, 1, 1e-9, 1e11)]
)
def test_starts_change_with_the_units_as_the_parameters_do(time, dose, level, weight):
    data = theophylline()
    data = data[(data["TIME"] > 0.5) | (data["AMT"] > 0)]
    scaled = data.assign(
        TIME=data["TIME"] * time,
        AMT=data["AMT"] * dose,
        DV=data["DV"] * level,
        WT=data["WT"] * weight,
    )
    plain, other = (start_of(problem_of(ORAL, own, ["WT"])) for own in (data, scaled))
    units = {"ka": 1 / time, "L": time, "V": dose / level, "CL": dose / level / time}
    units |= {"b": 1 / weight, "Sigma base": level, "Sigma rel.": 1}
    assert_allclose(other, plain * pd.Series(units)[plain.index], rtol=0.01)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("y ~ ordinal(b * X, c1, c2, c3)", {"b": 1e-9, "c1": -1, "c2": 2, "c3": 3}),
        ("y ~ ordinal(b * X, c, c + g, c + g + h)", {"b": -1e-9, "c": -4, "g": 3, "h": 1}),
        ("y ~ bernoulli(expit(a + b * X))", {"a": -3, "b": 1.5e-9}),
        ("y ~ negative_binomial(a * exp(b * X), over)", {"a": 300, "b": -5e-10, "over": 0.3}),
        ("y ~ categorical(p, q, 1 - p - q)", {"p": 0.6, "q": 0.2}),
        ("y ~ normal(exp(a - k * t), s)", {"a": -20, "k": 0.5, "s": 1e-11}),
        ("y ~ normal(a + b * X, exp(s))", {"a": -1e7, "b": -1e-2, "s": 12}),
        ("y ~ lognormal(a / (K + X), s)", {"a": 1e3, "K": 1e9, "s": 0.1}),
        ("y ~ gamma(a, shape)", {"a": 1e-8, "shape": 4}),
    ],
)
def test_a_texts_parameters_start_near_the_truth(text, truth):
    declared = "".join(f"{name} = parameter()\n" for name in truth)
    problem, events = chi.ProblemModellingController(chi.Model(declared + text)), design()
    problem.set_data(events.assign(DV=problem.simulate(truth, events=events, seed=1)["DV"]))
    assert_allclose(start_of(problem)[list(truth)], list(truth.values()), rtol=0.35)


def test_an_ordinal_gap_starts_near_its_value():
    error, events = chi.OrdinalErrorModel(3), design()
    problem = chi.ProblemModellingController(chi.EquationModel("y = b * X", ["y"], ["X"]), error)
    truth = {"b": 2e-9, "Cutpoint 1": 2, "Gap 2": 3}
    problem.set_data(events.assign(DV=problem.simulate(truth, events=events, seed=1)["DV"]))
    assert_allclose(start_of(problem), list(truth.values()), rtol=0.2)


def test_a_mixtures_classes_start_with_equal_shares():
    declared = "".join(f"{name} = parameter()\n" for name in "pqas")
    text = declared + "g ~ mixture(p, q, 1 - p - q)\ny ~ normal(a * g, s)"
    problem = chi.ProblemModellingController(chi.Model(text))
    problem.set_data(design().assign(DV=lambda own: own["ID"] % 3 + 1 + own["X"] / 1e10))
    assert_allclose(start_of(problem)[["p", "q"]], 1 / 3)


class TestColumns:
    EQUATIONS = "dot(x) = -CL * (wt / 70)^0.75 / V * x\ny = x / V"

    def test_a_column_that_covariates_omits_is_not_estimated(self):
        with pytest.raises(ValueError, match=r"covariates=\['wt'\]"):
            problem_of(self.EQUATIONS, theophylline()).fit("naive_pooled", {"CL": 3, "V": 30})

    def test_nor_is_an_observable_of_the_long_format(self):
        rows = {"ID": 1, "Time": [0, 1], "Observable": ["WT", "y"], "Value": [70, 2]}
        data = pd.DataFrame(rows).assign(Dose=np.nan, Duration=np.nan)
        model = chi.EquationModel("y = a * wt", ["y"])
        problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
        problem.set_data(data, {"y": "y"})
        with pytest.raises(ValueError, match="covariates="):
            problem.fit("naive_pooled")

    @pytest.mark.parametrize("shown", [{"initial": {"V": 30}}, {"bounds": {"V": (0, None)}}])
    def test_parameters_that_seem_to_be_meant_are_estimated_with_a_warning(self, shown):
        problem = problem_of(self.EQUATIONS, theophylline(), ["wt"], chi.GaussianErrorModel)
        problem.set_population_model({"CL": chi.LogNormalModel()})
        plain = problem.fit("focei", **shown)
        problem.set_data(theophylline().assign(CL=1.0, V=1.0))
        with pytest.warns(UserWarning, match=r"covariates=\['CL', 'V'\]"):
            assert problem.fit("focei", **shown).ofv == plain.ofv

    def test_a_prior_does_not_silence_it(self):
        problem = problem_of(self.EQUATIONS, theophylline())
        problem.set_log_prior(
            {name: chi.priors.LogNormal(1, 1) for name in problem.get_parameter_names()}
        )
        with pytest.warns(UserWarning, match="The data have wt"):
            problem.fit("naive_pooled", use_prior=True, max_iterations=0)
        with pytest.warns(UserWarning, match="The data have wt"):
            problem.get_log_posterior()


def test_a_later_tolerance_replaces_an_earlier_one():
    problem = problem_of("dot(x) = -k * x^2\ny = x", theophylline())
    subjects, psi = problem.likelihood().subjects, np.full((1, 12, 2), 0.1)
    once, twice = subjects.with_tolerance(1e-3), subjects.with_tolerance(1e-8).with_tolerance(1e-3)
    assert (once.simulate(psi).values == twice.simulate(psi).values).all()
    assert (once.simulate(psi).values != subjects.simulate(psi).values).any()
