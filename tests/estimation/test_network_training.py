"""Gradients in networks' weights, and the searches among them."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from fitted_problems import grid
from mixed_models import objective
from network_problems import EFFECT, effect_table, error, mixed_problem, problem_of
from numpy.testing import assert_allclose, assert_array_equal

import chi_pk as chi
from chi_pk.estimation.linearising import focei, laplace
from chi_pk.estimation.linearising.objective import Approximation, Objective
from chi_pk.estimation.linearising.quadrature import Quadrature
from chi_pk.estimation.networks import covariate_penalty, fitting
from chi_pk.estimation.networks.fitting import avoided
from chi_pk.kernel.simulator import KernelSimulator
from chi_pk.numerics.quasi_newton import Descent

NET = chi.MLP(1, 5, 1, bias=False, l2=0.03)


@pytest.fixture(scope="module")
def mixed():
    problem, _ = mixed_problem(5)
    normal, log = chi.GaussianModel(), chi.LogNormalModel()
    problem.set_population_model({"z": normal, "E0": log, "Sigma rel.": log})
    model = problem.likelihood()
    theta = np.random.default_rng(0).normal(0, 0.3, len(model.names))
    given = {"Log mean E0": 1.3, "Log mean Sigma rel.": -1.5}
    for i, name in enumerate(model.names):
        theta[i] = 0.3 if "td." in name else given.get(name, theta[i])
    return model, theta


@pytest.mark.parametrize(
    ("method", "marginal"),
    [("focei", focei.marginal), ("laplace", laplace.marginal), ("agq", Quadrature(5, 3))],
)
def test_reverse_mode_gives_the_gradients_of_forward_mode(mixed, method, marginal, monkeypatch):
    model, theta = mixed
    expected = Objective(model, Approximation(marginal)).values_and_gradients(theta)
    asked, solve = [], KernelSimulator.solve
    monkeypatch.setattr(
        KernelSimulator, "solve", lambda s, p, wrt, *a: asked.append(wrt) or solve(s, p, wrt, *a)
    )
    found = objective(model, method).values_and_gradients(theta)
    assert max(map(len, asked)) == 2
    assert_allclose(found[0], expected[0], rtol=1e-6)
    assert_allclose(found[1], expected[1], atol=1e-4 * np.abs(expected[1]).max())


@pytest.mark.filterwarnings("ignore:Output 0")
@pytest.mark.parametrize("method", ["naive_pooled", "focei"])
def test_a_linear_network_is_ridge_regression(method):
    events, _ = effect_table([1, 3, 6])
    problem = problem_of(
        "y = nn(t)", chi.MLP(1, 1, l2=400), events[events["EVID"] == 0], chi.GaussianErrorModel()
    )
    problem.fix_parameters({"Sigma": 0.5})
    fit = problem.fit(method)
    t, y = events.dropna()[["TIME", "DV"]].to_numpy().T
    design = np.column_stack([t, np.ones(len(t))]) / 0.5
    precision = design.T @ design + np.diag([800, 0])
    weights = np.linalg.solve(precision, design.T @ y / 0.5)
    assert_allclose(fit.estimates, weights, rtol=1e-5)
    assert fit.ofv == pytest.approx(np.sum((y / 0.5 - design @ weights) ** 2 + np.log(0.25)))
    table = fit.learned().table
    rows = np.column_stack([table["x"], np.ones(len(table))])
    sds = np.sqrt(np.einsum("ni,ij,nj->n", rows, np.linalg.inv(precision), rows))
    assert_allclose(table["upper"] - table["value"], 1.959964 * sds, rtol=1e-4)


@pytest.mark.parametrize(("unit", "size"), [(1e-3, 1e3), (1e3, 1e-4)])
def test_the_units_of_inputs_and_outputs_do_not_matter(unit, size):
    events, truth = effect_table([1, 3, 6], unit=unit)
    problem = problem_of(
        EFFECT.format("nn(x)"), NET.replace(l2=0), events.assign(DV=events.DV * size)
    )
    assert error(problem.fit("naive_pooled").predict()["PRED"], size * truth) < 0.015


def test_a_penalty_that_overwhelms_an_input_is_named():
    problem = problem_of(EFFECT.format("nn(x)"), NET, effect_table([1, 3], unit=1e-4)[0])
    with pytest.warns(UserWarning, match="Input 0 of nn varies by only"):
        problem.fit("naive_pooled", restarts=1)


@pytest.mark.parametrize("activation", ["tanh", "softplus", "relu"])
def test_a_network_of_time_starts_from_predictions_of_zero(activation):
    events, truth = effect_table([6] * 6)
    events = events[events["EVID"] == 0].assign(TIME=lambda own: 70 * own["TIME"])
    problem = problem_of("y = nn(t)", chi.MLP(1, 6, 1, activation=activation), events)
    assert error(problem.fit("naive_pooled").predict()["PRED"], truth) < 0.015


@pytest.mark.parametrize(("l2", "noise"), [(0.01, 0.02), (0, 0.05)])
def test_the_error_has_its_true_size_when_weights_outnumber_observations(l2, noise):
    times = np.arange(24.0)
    truth = 2 + np.sin(times / 3)
    noisy = np.random.default_rng(0).normal(truth, noise * truth)
    events = pd.DataFrame({"ID": 1, "TIME": times, "DV": noisy})
    fit = problem_of("y = nn(t)", chi.MLP(1, 6, 6, 1, l2=l2), events).fit(
        "naive_pooled", restarts=3
    )
    assert fit.converged
    assert "pass through every observation" in fit.message
    assert fit.estimates["Sigma rel."] == pytest.approx(error(noisy, truth), rel=0.25)
    assert error(fit.predict()["PRED"], truth) < 1.5 * noise


def test_a_network_gives_parameters_from_a_covariate():
    events, _ = effect_table([1] * 12, lambda c: c - 2)
    weights = np.repeat(np.linspace(40, 120, 12), 9)
    events = events.assign(WT=weights, DV=events["DV"] * 2 / weights)
    equations = "dot(x) = -k * x\ny = x / nn(WT)"
    problem = problem_of(equations, chi.MLP(1, 3, 1), events, covariates=["WT"])
    fit = problem.fit("naive_pooled")
    between = np.linspace(40, 120, 200)
    assert_allclose(fit.learned()(between), between / 2, rtol=0.03)


def test_a_pooled_network_of_a_covariate_still_bends():
    ids = np.repeat(range(25), 3)
    weights = np.linspace(40, 120, 25)[ids]
    truth = 5 + 2 * np.sin(weights / 8)
    values = np.random.default_rng(0).normal(truth, 0.03 * truth)
    events = pd.DataFrame({"ID": ids, "TIME": [0, 1, 2] * 25, "WT": weights, "DV": values})
    fit = problem_of("y = nn(WT)", chi.MLP(1, 6, 1), events, covariates=["WT"]).fit("naive_pooled")
    assert fit.converged and error(fit.learned()(weights), truth) < 0.02


@pytest.mark.parametrize("method", ["focei", "laplace", "vem"])
def test_a_random_effect_as_an_input_gives_individual_curves(method):
    problem, truth = mixed_problem()
    fit = problem.fit(method, seed=1, restarts=3)
    assert fit.converged
    assert error(fit.predict()["IPRED"], truth) < 0.015
    assert error(fit.predict()["PRED"], truth) > 0.05


def test_effects_that_avoid_their_mean_are_found():
    model = mixed_problem(30)[0].likelihood()
    z = np.random.default_rng(0).standard_normal((30, 1))
    assert not avoided(model, z)
    assert avoided(model, z + 0.5 * np.sign(z))[0].name == "nn"
    assert avoided(model, z + 0.5)


def small_study(l2):
    rng = np.random.default_rng(3)
    doses, sizes = rng.choice([1, 3, 6], 8), rng.lognormal(0, 0.3, 8)
    events = effect_table(doses, sizes=sizes, seed=3)[0]
    network = chi.MLP(2, 6, 6, 1, l2=l2, seed=3)
    problem = problem_of(EFFECT.format("nn(x, z) - nn(0, z)"), network, events)
    problem.set_population_model({"z": chi.GaussianModel()})
    problem.fix_parameters({"Mean z": 0, "Std. z": 1})
    return problem, effect_table(doses, sizes=np.exp(np.log(sizes).mean()))[1]


def test_the_typical_subject_of_a_small_study_is_among_the_real_ones():
    problem, typical = small_study(None)
    fit = problem.fit("focei", seed=3)
    assert fit.converged and error(fit.predict()["PRED"], typical) < 0.08


@pytest.mark.parametrize("stops", [False, True])
def test_a_given_l2_is_only_passed_through_and_ctrl_c_keeps_the_first_fit(stops, monkeypatch):
    seen = []

    def too_free(task, result):
        seen.append(result)
        if stops and len(seen) == 2:
            raise KeyboardInterrupt
        return task.fitted.weights.networks * (len(seen) == 1)

    monkeypatch.setattr(fitting, "_too_free", too_free)
    problem = mixed_problem(6)[0]
    with pytest.warns(chi.ConvergenceWarning, match="Interrupted") if stops else nullcontext():
        fit = problem.fit("focei", seed=1, restarts=1)
    assert set(fit.task.fitted.weights.l2) == {0, 0.03}
    if stops:
        assert_array_equal(fit.theta, seen[0].theta)
    else:
        assert fit.converged and len(seen) == 3
        assert fit.estimate.penalised(fit.task.fitted) < seen[1].penalised(fit.task.fitted)


def test_a_seed_fixes_the_restarts_and_a_limit_is_reported():
    problem = problem_of(EFFECT.format("nn(x)"), NET, effect_table([1, 3, 6])[0])
    with pytest.warns(chi.ConvergenceWarning, match="limit"):
        fits = [problem.fit("naive_pooled", max_iterations=3, seed=seed) for seed in (1, 1, 2)]
    first, second, third = (fit.network_restarts for fit in fits)
    assert len(first) == 8
    assert first.equals(second)
    assert not first.equals(third)


def test_without_a_search_the_weights_are_the_seeded_ones():
    problem = problem_of(EFFECT.format("nn(x)"), NET, effect_table([1, 3])[0])
    fit = problem.fit("naive_pooled", max_iterations=0)
    assert_array_equal(fit.estimates.filter(like="nn."), NET.draw_weights(np.random.default_rng(0)))


def test_ctrl_c_during_the_restarts_keeps_the_best(monkeypatch):
    problem = problem_of(EFFECT.format("nn(x)"), NET, effect_table([1, 3])[0])
    advance = Descent.advance

    def interrupted(descent, limit):
        if descent.steps.max() > 20:
            raise KeyboardInterrupt
        return advance(descent, limit)

    monkeypatch.setattr(Descent, "advance", interrupted)
    with pytest.warns(chi.ConvergenceWarning, match="Interrupted"):
        assert np.isfinite(problem.fit("naive_pooled").ofv)


def test_what_cannot_serve_networks_says_so():
    problem = problem_of(EFFECT.format("nn(x)"), NET, effect_table([1, 3])[0])
    with pytest.raises(ValueError, match="a network"):
        problem.fit("two_stage")
    problem.set_population_model({"nn.w1[1,1]": chi.GaussianModel()})
    with pytest.raises(ValueError, match="must be pooled"):
        problem.fit("focei")


def covariate_problem(l2, unit):
    rng = np.random.default_rng(4)
    weight, age, eta = rng.uniform(30, 130, 16), rng.uniform(20, 80, 16), rng.normal(0, 0.3, 16)
    typical = np.log(weight / 70)
    events = grid(rng.normal((typical + eta)[:, None], 0.05, (16, 3)))
    events = events.assign(WT=unit * weight.repeat(3), AGE=unit * age.repeat(3))
    network, noise = chi.MLP(2, 4, 1, l2=l2), chi.GaussianErrorModel()
    problem = problem_of("y = eta + nn(WT, AGE)", network, events, noise, ["WT", "AGE"])
    problem.set_population_model({"eta": chi.GaussianModel()})
    problem.fix_parameters({"Mean eta": 0})
    return problem, typical, eta


def test_a_given_l2_is_kept_though_it_lets_a_network_absorb_the_effects():
    with pytest.warns(UserWarning, match="takes the place of the IIV"):
        fit = covariate_problem(1e-4, 0.01)[0].fit("focei", restarts=1)
    assert set(fit.task.fitted.weights.l2) == {0, 1e-4}


def test_ctrl_c_while_a_penalty_is_chosen_keeps_the_best_trial(monkeypatch):
    ends, cost = [], covariate_penalty._cost

    def interrupted(likelihood, end, *others):
        if len(ends) == 3:
            raise KeyboardInterrupt
        ends.append((cost(likelihood, end, *others), end.theta))
        return ends[-1][0]

    monkeypatch.setattr(covariate_penalty, "_cost", interrupted)
    with pytest.warns(chi.ConvergenceWarning, match="Interrupted"):
        fit = covariate_problem(None, 1)[0].fit("focei")
    assert_array_equal(fit.theta, min(ends, key=lambda own: own[0])[1])


@pytest.mark.parametrize("unit", [1, 0.01])
def test_a_network_of_covariates_leaves_the_random_effects_to_few_subjects(unit, tmp_path):
    problem, typical, eta = covariate_problem(None, unit)
    fit = problem.fit("focei")
    assert fit.converged
    assert fit.estimates["Std. eta"] == pytest.approx(eta.std(), rel=0.2)
    assert np.std(fit.predict()["PRED"][::3] - typical) < 0.6 * eta.std()
    again = problem.fit("focei", fit.estimates)
    assert again.estimates["Std. eta"] == pytest.approx(fit.estimates["Std. eta"], rel=0.05)
    chi.save(fit, tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        chi.load(tmp_path / "fit.nc").learned().table, fit.learned().table
    )
