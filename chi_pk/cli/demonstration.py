"""The theophylline study from end to end: model, data, posterior, table and plots."""

import warnings
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import xarray as xr

import chi_pk as chi
from chi_pk.cli.result_folders import free_path
from chi_pk.plots.page import Section
from chi_pk.plots.posterior_page import formatted_summary
from chi_pk.plots.ribbons import attainment_figure
from chi_pk.sampling.convergence import Verdict, judge

EQUATIONS = """\
dot(depot) = -ka * depot
dot(central) = ka * depot - CL / V * central
conc = central / V
"""
LOG_MEAN_PRIORS = {"ka": (0, 1), "CL": (1, 1), "V": (3.5, 0.5)}
UNITS = {"TIME": "h", "AMT": "mg", "conc": "mg/L", "half_life": "h"}
UNITS |= {"ka": "1/h", "CL": "L/h", "V": "L", "Sigma": "mg/L"}
TARGET = (5, 15)  # mg/L
REGIMENS = [(200, 12), (300, 12), (400, 12), (200, 8), (150, 6)]  # mg, h
DESCRIPTION = (
    "Twelve subjects took one oral dose of theophylline and gave 11 serum samples each (Upton's "
    "study, in Boeckmann, Sheiner and Beal 1994). The absorption rate ka, the clearance CL and the "
    "volume V are log-normal between subjects, and the estimates are their typical values."
)


class Demo(NamedTuple):
    table: pd.DataFrame
    verdict: Verdict
    posterior_path: Path
    page_path: Path


def run_demo(folder: Path, seed: int) -> Demo:
    """Sample the posterior, and write it and its page under names that are not yet taken."""
    folder.mkdir(parents=True, exist_ok=True)
    data = chi.library.DataLibrary().theophylline()
    model = chi.EquationModel(EQUATIONS, outputs=["conc"])
    problem = _problem(model, data)
    with warnings.catch_warnings(action="ignore", category=chi.ConvergenceWarning):
        posterior = problem.sample(seed=seed)
    verdict = judge(posterior)
    table = formatted_summary(chi.summary(problem.parameter_draws(posterior)))

    posterior_path = free_path(folder / "theophylline.nc", ".html")
    page_path = posterior_path.with_suffix(".html")
    chi.save(posterior, posterior_path)
    problem.report(
        posterior,
        page_path,
        title="Theophylline: population posterior",
        units=UNITS,
        derived={"half_life": "log(2) * V / CL"},
        sections=[Section("Study", DESCRIPTION), _doses(problem, posterior, seed)],
        seed=seed,
    )
    return Demo(table, verdict, posterior_path, page_path)


def _problem(model: "chi.EquationModel", data: pd.DataFrame) -> "chi.ProblemModellingController":
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(chi.read_events(data))
    problem.set_population_model({tuple(LOG_MEAN_PRIORS): chi.LogNormalModel(n_dim=3)})
    priors = {"Sigma": chi.priors.Normal(0, 1, lower=0)}
    for name, (mean, sd) in LOG_MEAN_PRIORS.items():
        priors[f"Log mean {name}"] = chi.priors.Normal(mean, sd)
        priors[f"Log std. {name}"] = chi.priors.Normal(0, 1, lower=0)
    problem.set_log_prior(priors)
    return problem


def _doses(problem: "chi.ProblemModellingController", posterior: xr.Dataset, seed: int) -> Section:
    regimens = {
        f"{dose} mg every {interval} h": chi.Regimen().dose(dose, interval=interval, steady_state=1)
        for dose, interval in REGIMENS
    }
    return Section(
        "Doses",
        f"The probability that a new subject stays between {TARGET[0]} and {TARGET[1]} mg/L at "
        "steady state. A curve may both fall below and rise above. This is an example of the "
        "method, and no advice on dosing.",
        figure=attainment_figure(problem.attainment(posterior, regimens, TARGET, seed=seed)),
    )
