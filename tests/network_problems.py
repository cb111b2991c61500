"""Small problems with networks, whose data come from closed forms."""

import numpy as np
import pandas as pd

import chi_pk as chi

TIMES = np.array([0.5, 1, 2, 3, 5, 7, 10, 14])
EFFECT = "dot(x) = -0.3 * x\ny = E0 + {}"


def emax(c):
    return 4 * c / (0.8 + c)


def effect_table(doses, effect=emax, sizes=1.0, seed=0, unit=1.0):
    """Boluses that decay at 0.3 and act at once, with 2% noise; and the true values."""
    c = np.outer(doses, np.exp(-0.3 * TIMES))
    truth = 2 + np.reshape(sizes, (-1, 1)) * effect(c)
    noisy = np.random.default_rng(seed).normal(truth, 0.02 * truth)
    rows = []
    for subject, (dose, values) in enumerate(zip(doses, noisy, strict=True), 1):
        rows.append((subject, 0, unit * dose, 1, np.nan))
        rows += [(subject, t, 0, 0, y) for t, y in zip(TIMES, values, strict=True)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "EVID", "DV"]), truth.ravel()


def problem_of(equations, network, events, error=None, covariates=()):
    model = chi.EquationModel(equations, ["y"], covariates, {"nn": network})
    error = error or chi.MultiplicativeGaussianErrorModel()
    problem = chi.ProblemModellingController(model, error)
    problem.set_data(events)
    return problem


def mixed_problem(n=12, seed=0):
    """A random effect as an input."""
    rng = np.random.default_rng(seed)
    events, truth = effect_table(rng.choice([1, 3, 6], n), emax, rng.lognormal(0, 0.3, n), seed)
    problem = problem_of(EFFECT.format("nn(x, z) - nn(0, z)"), chi.MLP(2, 4, 1, l2=0.03), events)
    problem.set_population_model({"z": chi.GaussianModel()})
    problem.fix_parameters({"Mean z": 0, "Std. z": 1})
    return problem, truth


def error(predicted, truth):
    return np.sqrt(np.mean((np.asarray(predicted) / truth - 1) ** 2))
