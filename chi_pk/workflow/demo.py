"""The theophylline study from end to end: model, data, posterior, table and plots."""

import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

import chi_pk as chi
from chi_pk.plots.page import Section, render_page
from chi_pk.plots.posterior_page import formatted_summary, posterior_sections, subject_figure
from chi_pk.sampling.convergence import Verdict, judge
from chi_pk.workflow.storage import replacing

EQUATIONS = """\
dot(depot) = -ka * depot
dot(central) = ka * depot - CL / V * central
conc = central / V
"""
LOG_MEAN_PRIORS = {"ka": (0, 1), "CL": (1, 1), "V": (3.5, 0.5)}
DESCRIPTION = (
    "Twelve subjects took one oral dose of theophylline and gave 11 serum samples each (Upton's "
    "study, in Boeckmann, Sheiner and Beal 1994). The absorption rate ka (1/h), the clearance CL "
    "(L/h) and the volume V (L) are log-normal between subjects, with the typical value "
    "exp(Log mean). The residual error is Gaussian with the standard deviation Sigma (mg/L)."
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
        # Smaller steps than usual follow the narrow region of a low Log std. V without diverging.
        posterior = problem.sample(seed=seed, target_accept=0.98)
    verdict = judge(posterior)
    table = formatted_summary(chi.summary(posterior[problem.get_parameter_names()]))

    posterior_path, page_path = _free_paths(folder)
    chi.save(posterior, posterior_path)
    bands = _bands(model, data, posterior, np.random.default_rng(seed))
    subjects = subject_figure(data[data["EVID"] == 0], bands, "Time (h)", "Concentration (mg/L)")
    summary, *chains = posterior_sections(posterior, table)
    sections = [
        Section("Model", DESCRIPTION, code=EQUATIONS + _prior_text()),
        summary,
        Section(
            "Subjects",
            "Each subject's measurements with the posterior of its own concentration curve. The "
            "wider band adds the residual error, and should hold about nine in ten points.",
            figure=subjects,
        ),
        *chains,
    ]
    with replacing(page_path) as temporary:
        page = render_page("Theophylline: population posterior", sections, verdict.findings)
        temporary.write_text(page, encoding="utf-8")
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


def _prior_text() -> str:
    lines = [f"Log mean {name} ~ Normal{prior}" for name, prior in LOG_MEAN_PRIORS.items()]
    return "\n".join(["", *lines, "Each Log std., and Sigma ~ Normal(0, 1) above 0"])


def _free_paths(folder: Path) -> tuple[Path, Path]:
    stems = (f"theophylline-{n}" if n > 1 else "theophylline" for n in itertools.count(1))
    pairs = ((folder / f"{stem}.nc", folder / f"{stem}.html") for stem in stems)
    return next(pair for pair in pairs if not any(path.exists() for path in pair))


def _bands(
    model: "chi.EquationModel", data: pd.DataFrame, posterior: xr.Dataset, rng: np.random.Generator
) -> pd.DataFrame:
    """Quantiles of each subject's curve, without and with the residual error."""
    # Closer together early, where the curve bends.
    times = 25 * np.linspace(0, 1, 60) ** 2
    sigma = posterior["Pooled Sigma"].values.reshape(-1, 1)
    noise = sigma * rng.standard_normal(sigma.shape)
    tables = []
    for subject, dose in data[data["EVID"] == 1].groupby("ID", sort=False):
        own = posterior.sel(individual=str(subject))
        samples = pd.DataFrame({"ID": subject, "TIME": times, "AMT": 0.0, "EVID": 0})
        events = pd.concat([dose[samples.columns], samples], ignore_index=True)
        draws = np.column_stack([own[name].values.ravel() for name in model.parameters()])
        curves = model.simulate_batch(draws, events)[:, 0]
        lower, median, upper = np.quantile(curves, [0.05, 0.5, 0.95], axis=0)
        noisy_lower, noisy_upper = np.quantile(curves + noise, [0.05, 0.95], axis=0)
        tables.append(
            samples.assign(
                lower=lower,
                median=median,
                upper=upper,
                noisy_lower=noisy_lower,
                noisy_upper=noisy_upper,
            )
        )
    return pd.concat(tables, ignore_index=True)
