"""What a problem takes from its caller's objects, and what it hands back."""

import pickle

import numpy as np
import pandas as pd
import pints
import pytest
from decay_model import Decay
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from populations import N_IDS, cases

import chi_pk as chi
from chi_pk.components.builder import build, population_of, with_population
from chi_pk.components.population import flatten
from chi_pk.components.population.planned import PlannedPopulationModel
from chi_pk.likelihood.lowering import lower

ROWS = pd.DataFrame(
    {"ID": [1, 1, 2, 2], "TIME": [1, 2, 1, 3], "DV": [3, 2, 2.5, 1], "WT": [6, 6, 9, 9]}
).assign(OCC=[1, 2, 1, 2])


def problem_of(population, model=None, errors=None, rows=ROWS):
    problem = chi.ProblemModellingController(model or Decay(), errors or chi.GaussianErrorModel())
    problem.set_data(rows)
    problem.set_population_model(population)
    return problem


def posterior_of(problem):
    n = problem.get_n_parameters()
    problem.set_log_prior(pints.UniformLogPrior([-9] * n, [9] * n))
    return problem.get_log_posterior()


def behaviour(problem):
    posterior, predictive = problem.get_log_posterior(), problem.get_predictive_model()
    point = np.linspace(0.5, 1, posterior.n_parameters())
    drawn = predictive.sample(point[-predictive.n_parameters() :], [1, 2], 2, 1, return_df=False)
    assert np.isfinite(posterior(point))
    return posterior.get_parameter_names(), posterior(point), drawn.tolist(), str(problem.model)


def equations():
    return chi.EquationModel("y = a * exp(-k * t)\nz = 2 * y", ["y"])


@pytest.mark.parametrize("mechanistic", [Decay, equations])
def test_a_problem_neither_changes_nor_follows_its_callers_objects(mechanistic):
    inner, errors, rows = mechanistic(), chi.CombinedGaussianErrorModel(), ROWS.copy()
    model, reduced = chi.ReducedMechanisticModel(inner), chi.ReducedErrorModel(errors)
    reduced.fix_parameters({"Sigma rel.": 0.1})
    errors.set_parameter_names(["Mine", "Yours"])
    parts = [chi.LogNormalModel(), chi.HeterogeneousModel(), chi.PooledModel()]
    population = chi.ReducedPopulationModel(chi.ComposedPopulationModel(parts))
    before = pickle.dumps([inner.parameters(), reduced, population.get_parameter_names(), rows])

    problem = problem_of(population, model, reduced, rows)
    posterior_of(problem)
    expected = behaviour(problem)
    assert before == pickle.dumps(
        [inner.parameters(), reduced, population.get_parameter_names(), rows]
    )
    assert population.n_ids() == 1

    model.fix_parameters({"a": 5})
    inner.set_outputs(["z"]) if mechanistic is equations else inner.names.append("z")
    reduced.fix_parameters({"Yours": 0.7})
    population.fix_parameters({"Log mean Dim. 1": 3})
    parts[0].set_parameter_names(["M", "S"])
    rows.loc[:, "DV"] = 0.0
    assert behaviour(problem) == expected


@pytest.mark.parametrize("mechanistic", [Decay, equations])
def test_a_problem_does_not_follow_what_it_handed_out(mechanistic):
    problem = problem_of({"a": chi.LogNormalModel()}, mechanistic())
    problem.fix_parameters({"Log std. a": 0.4})
    posterior, predictive = posterior_of(problem), problem.get_predictive_model()
    expected = behaviour(problem)

    posterior.get_population_model().set_dim_names("xyz")
    posterior.get_population_model().fix_parameters({"Log std. x": 2})
    predictive.fix_parameters({"Pooled k": 3})
    models = predictive.get_submodels()
    models["Error models"][0].set_parameter_names(["Other"])
    own = models["Mechanistic model"]
    own.set_outputs(["z"]) if mechanistic is equations else own.names.append("z")
    problem.get_parameter_names().clear()
    problem.get_parameter_names(exclude_pop_model=True).clear()
    assert behaviour(problem) == expected


def test_one_population_model_serves_two_problems():
    population = chi.ComposedPopulationModel([chi.LogNormalModel(), chi.PooledModel(2)])
    first = problem_of(population)
    problem_of(population, chi.EquationModel("y = exp(-k * t) * a", ["y"]))
    assert first.get_parameter_names() == ["Log mean a", "Log std. a", "Pooled k", "Pooled Sigma"]


def test_a_posteriors_population_model_is_of_the_classes_that_built_it():
    weighted = chi.CovariatePopulationModel(
        chi.GaussianModel(centered=False), chi.LinearCovariateModel(cov_names=["WT"])
    )
    weighted.set_population_parameters([[0, 0]])
    named = chi.LogNormalModel()
    named.set_parameter_names(["Mu", "Tau"])
    problem = problem_of({"a": named, "k": weighted})
    model = posterior_of(problem).get_population_model()
    parts = model.get_population_models()
    assert [type(part) for part in parts] == [type(named), type(weighted), chi.PooledModel]
    assert model.get_parameter_names() == problem.get_parameter_names()
    assert model.get_parameter_names(exclude_dim_names=True)[:2] == ["Mu", "Tau"]
    assert (model.get_covariate_names(), model.n_ids()) == (["WT"], 2)
    assert_allclose(parts[0].get_mean_and_std([0, 1])[0], np.exp(0.5))


@given(cases())
def test_any_nesting_comes_back_with_its_names_and_density(case):
    given, n = case.model, case.model.n_dim()
    formula = " + ".join(f"p{i}" for i in range(n))
    model = build(chi.EquationModel(f"y = {formula}", ["y"]), chi.PoissonErrorModel())
    given.set_covariate_names([f"c{i}" for i in range(given.n_covariates())])
    given.set_dim_names(model.individual_names)
    names = given.get_parameter_names()
    if len(set(names)) < len(names) or any("Spread" in p for p in held_names(given)):
        return
    _, quantities, covariates = lower(with_population(model, given, N_IDS))
    found = population_of(quantities, covariates)
    assert not isinstance(found, PlannedPopulationModel)
    assert found.get_parameter_names() == names
    rows = np.random.default_rng(1).uniform(0, 0.2, (N_IDS, given.n_covariates()))
    own, other = (flatten(each, N_IDS, rows) for each in (given, found))
    bottom = np.full((1, N_IDS, own.n_hierarchical_dim), 0.6)
    for a, b in zip(
        *(flat.evaluate(case.theta[None], bottom)[:2] for flat in (own, other)), strict=True
    ):
        assert_allclose(a, b)


def held_names(model):
    return [name for part in model.held_models() for name in part.get_parameter_names()]


def test_a_population_with_occasions_has_every_method():
    problem = problem_of({"a": chi.LogNormalModel()}, equations())
    problem.set_occasions("OCC", ["k"])
    model = posterior_of(problem).get_population_model()
    names, theta = problem.get_parameter_names(), [0.1, 0.3, 0.5, 0.4, 0.2]
    assert model.get_parameter_names() == names
    assert model.n_hierarchical_parameters(2) == (6, 5)
    eta = model.sample(theta, 2, seed=1)
    psi = model.compute_individual_parameters(theta, eta)
    assert_array_equal(psi[:, model.get_dim_names().index("k")], 0.5)
    score, gradient = model.compute_sensitivities(theta, eta, reduce=True)
    assert (score, len(gradient)) == (pytest.approx(model.compute_log_likelihood(theta, eta)), 11)
    model.set_parameter_names("abcde")
    assert model.get_parameter_names() == list("abcde")
    model.set_parameter_names(None)
    assert model.get_parameter_names() == names


def test_two_population_parameters_of_one_name_are_refused():
    alike = chi.LogNormalModel()
    alike.set_parameter_names(["Same", "Same"])
    with pytest.raises(ValueError, match="Two parameters have the name 'Same a'"):
        problem_of({"a": alike})


def test_special_blocks_follow_interleaved_dimensions_and_count_free_parameters():
    problem = problem_of({("a", "Sigma"): chi.PooledModel(2), "k": chi.LogNormalModel()})
    model = posterior_of(problem).get_population_model()
    assert model.get_special_dims() == ([[0, 1, 0, 2, True], [2, 3, 0, 2, True]], 2, 0)
    psi = model.compute_individual_parameters([5, 6, 0, 1], [[0, 2, 0], [0, 3, 0]])
    assert_allclose(psi, [[5, 2, 6], [5, 3, 6]])

    held = chi.ReducedPopulationModel(
        chi.ComposedPopulationModel([chi.GaussianModel(), chi.PooledModel(), chi.PooledModel()])
    )
    held.fix_parameters({"Std. Dim. 1": 1, "Pooled Dim. 2": 1})
    assert held.get_special_dims() == ([[1, 2, 1, 1, True], [2, 3, 1, 2, True]], 2, 0)
