"""The Bayesian cases as chi_pk's problems. stan/ has their data."""

import math
from typing import Any

import harness

import chi_pk as chi


def data_file(name: str) -> str:
    if name == "theo_pop":
        return str(chi.library.DataLibrary().path("theophylline"))
    return str(harness.HERE / "stan" / f"{name}.csv")


def _half_normal(lower: float = 0) -> Any:
    return chi.priors.Normal(0, 1, lower=lower)


def _problem(
    equations: str,
    error_model: Any,
    path: str,
    priors: dict,
    log_normal: tuple[str, ...] = (),
    outputs: tuple[str, ...] = ("conc",),
) -> Any:
    problem = chi.ProblemModellingController(
        chi.EquationModel(equations, list(outputs)), error_model
    )
    problem.set_data(chi.read_events(path))
    if log_normal:
        problem.set_population_model({log_normal: chi.LogNormalModel(n_dim=len(log_normal))})
    problem.set_log_prior(priors | {f"Log std. {name}": _half_normal() for name in log_normal})
    return problem


def theo_pop(path: str) -> Any:
    equations = """
        dot(depot) = -ka * depot
        dot(central) = ka * depot - CL / V * central
        conc = central / V
    """
    priors = {
        "Log mean ka": chi.priors.Normal(0, 1),
        "Log mean CL": chi.priors.Normal(1, 1),
        "Log mean V": chi.priors.Normal(3.5, 0.5),
        "Sigma": _half_normal(),
    }
    return _problem(equations, chi.GaussianErrorModel(), path, priors, ("ka", "CL", "V"))


def bolus(path: str) -> Any:
    equations = """
        dot(central) = -k * central
        conc = central / V
    """
    priors = {
        "k": chi.priors.Normal(0, 5, lower=0.01),
        "V": chi.priors.Normal(5.5, 1, lower=1, upper=12),
        "Sigma": _half_normal(lower=0.01),
    }
    return _problem(equations, chi.GaussianErrorModel(), path, priors)


def mm_bolus(path: str) -> Any:
    equations = """
        dot(central) = -vm * central / (km + conc)
        conc = central / V
        vm = v0 * (km + c0) / c0  # v0 is the rate at which conc falls at time 0
        c0 = 120 / V              # the dose is 120
    """
    priors = {
        "v0": chi.priors.Normal(0, 10, lower=0.01, upper=30),
        "km": chi.priors.Normal(0, 10, lower=0.01, upper=50),
        "V": chi.priors.Normal(5.5, 1, lower=1, upper=12),
        "Sigma": _half_normal(lower=0.01),
    }
    return _problem(equations, chi.GaussianErrorModel(), path, priors)


def two_cpt(path: str) -> Any:
    """The priors disagree with the data, and the posterior has two modes."""
    equations = """
        dot(depot) = -ka * depot
        dot(central) = ka * depot - (CL + Q) / Vc * central + Q / Vp * peripheral
        dot(peripheral) = Q / Vc * central - Q / Vp * peripheral
        conc = central / Vc
    """
    priors = {
        "CL": chi.priors.LogNormal(math.log(10), 0.25),
        "Q": chi.priors.LogNormal(math.log(15), 0.5),
        "Vc": chi.priors.LogNormal(math.log(35), 0.25),
        "Vp": chi.priors.LogNormal(math.log(105), 0.5),
        "ka": chi.priors.LogNormal(math.log(2.5), 1),
        "Sigma": _half_normal(),
    }
    return _problem(equations, chi.GaussianErrorModel(), path, priors)


def pop_mm(path: str) -> Any:
    equations = """
        dot(depot) = -ka * depot
        dot(central) = ka * depot - Vmax * conc / (Km + conc)
        conc = central / V
    """
    priors = {
        "Log mean ka": chi.priors.Normal(0, 1),
        "Log mean V": chi.priors.Normal(3.5, 0.5),
        "Log mean Vmax": chi.priors.Normal(3, 1),
        "Km": chi.priors.LogNormal(1, 1),
        "Sigma log": _half_normal(),
    }
    return _problem(equations, chi.ExponentialErrorModel(), path, priors, ("ka", "V", "Vmax"))


def friberg(path: str) -> Any:
    """Neutropenia (Friberg and others, 2002) in 15 subjects, who take 14 oral doses."""
    equations = """
        dot(depot) = -ka * depot
        dot(central) = ka * depot - CL * conc - Q * (conc - peripheral / Vp)
        dot(peripheral) = Q * (conc - peripheral / Vp)
        conc = central / V
        ktr = 4 / MTT
        dot(stem) = ktr * stem * ((1 - slope * conc) * (base / neutrophils)^feedback - 1)
        dot(transit1) = ktr * (stem - transit1)
        dot(transit2) = ktr * (transit1 - transit2)
        dot(transit3) = ktr * (transit2 - transit3)
        dot(neutrophils) = ktr * (transit3 - neutrophils)
    """
    for state in ("stem", "transit1", "transit2", "transit3", "neutrophils"):
        equations += f"init({state}) = base\n"
    medians = {"CL": 10, "V": 35, "ka": 2, "MTT": 125, "base": 5, "slope": 0.3}
    priors: dict[Any, Any] = {
        f"Log mean {name}": chi.priors.Normal(math.log(x), 0.25) for name, x in medians.items()
    }
    for name, median in {"Q": 15, "Vp": 105, "feedback": 0.17}.items():
        priors[name] = chi.priors.LogNormal(math.log(median), 0.25)
    priors["conc Sigma log", "neutrophils Sigma log"] = _half_normal()
    errors = [chi.ExponentialErrorModel(), chi.ExponentialErrorModel()]
    return _problem(equations, errors, path, priors, tuple(medians), ("conc", "neutrophils"))


CASES = {case.__name__: case for case in (theo_pop, bolus, mm_bolus, two_cpt, pop_mm, friberg)}
