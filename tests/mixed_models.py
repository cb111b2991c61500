"""Small mixed models for the estimators' tests."""

import numpy as np
import pandas as pd

import chi_pk as chi
from chi_pk.estimation.methods import method_named

DECAY = "y = a * exp(-b * t)"
LINE = "y = a + b * t"
TIMES = np.array([0.5, 1.0, 2.0, 4.0])


def frame(y, times=TIMES, **columns):
    """An event table for ``(n_subjects, n_times)`` observations."""
    ids = np.repeat(np.arange(len(y)), len(times))
    cells = {name: np.ravel(values) for name, values in columns.items()}
    return pd.DataFrame({"ID": ids, "TIME": np.tile(times, len(y)), "DV": np.ravel(y), **cells})


def mixed(
    equations,
    errors,
    rows,
    population=None,
    covariates=None,
    outputs=("y",),
    prior=None,
    bounds=None,
):
    """The model of a fit. ``population`` is a list of models, in the order of the parameters."""
    model = equations
    if isinstance(equations, str):
        model = chi.EquationModel(equations, outputs=list(outputs))
    problem = chi.ProblemModellingController(model, errors)
    if isinstance(population, list):
        population = chi.ComposedPopulationModel(population)
    if covariates is not None and population.n_covariates():
        by_row = np.reshape(covariates, (rows["ID"].nunique(), -1))[rows["ID"].factorize()[0]]
        rows = rows.assign(**dict(zip(population.get_covariate_names(), by_row.T, strict=True)))
    problem.set_data(chi.read_events(rows))
    if population is not None:
        problem.set_population_model(population)
    if prior is not None:
        problem.set_log_prior(prior)
    return problem.likelihood().restricted(bounds or {}, prior is not None)


def estimate(model, method, theta, **options):
    return method_named(method).estimate(model, theta, **options)


def objective(model, method, **options):
    return method_named(method).objective(model, **options)


def decays(n, seed=0, sds=(0.3, 0.25)):
    """Noiseless curves of ``DECAY`` with medians 10 and 0.4, and the generator that drew them."""
    rng = np.random.default_rng(seed)
    a, b = (np.array([10, 0.4]) * np.exp(rng.normal(0, sds, (n, 2)))).T
    return a[:, None] * np.exp(-b[:, None] * TIMES), rng


def fixing(model, values):
    """A population model with the parameters at some positions fixed."""
    names, reduced = model.get_parameter_names(), chi.ReducedPopulationModel(model)
    reduced.fix_parameters({names[index]: value for index, value in values.items()})
    return reduced


class PlainDecay(chi.MechanisticModel):
    """``DECAY`` as a user might write it, with no sensitivities."""

    def n_outputs(self):
        return 1

    def n_parameters(self):
        return 2

    def outputs(self):
        return ["y"]

    def parameters(self):
        return ["a", "b"]

    def simulate(self, parameters, times):
        return parameters[0] * np.exp(-parameters[1] * np.asarray(times))[None]


class PlainNoise(chi.ErrorModel):
    """Additive Gaussian noise as a user might write it, with no derivatives."""

    def __init__(self):
        super().__init__()
        self._n_parameters, self._parameter_names = 1, ["Sigma"]

    def compute_log_likelihood(self, parameters, model_output, observations):
        z = (observations - model_output) / parameters[0]
        return -np.sum(z * z / 2 + np.log(parameters[0] * np.sqrt(2 * np.pi)))
