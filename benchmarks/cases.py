"""The fits and simulations of cases.json, which nlmixr2_cases.R reads too, as chi_pk's objects.

In a fit, ``blocks`` lists the log-normal parameters; those in one block are correlated. ``omega``
holds their starting variances, and ``covariance`` the start of every covariance within a block.
``data`` names a set in chi_pk's library or in nlmixr2data. ``lincmt`` is for nlmixr2 alone.
"""

import json
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
from scipy.special import ndtri

import chi_pk as chi

R_SCRIPT = harness.HERE / "nlmixr2_cases.R"
_CASES = json.loads((harness.HERE / "cases.json").read_text())
FITS, SIMULATIONS, DESIGN = _CASES["fits"], _CASES["simulations"], _CASES["simulation_design"]
DIAGNOSTICS = _CASES["diagnostics"]

# The values behind `simulated_study`, by the names of the rows of `Fit.infer`.
TRUTH = {"ka": 1.5, "CL": 3, "V": 30, "Sigma": 0.3}
TRUTH |= {"Omega ka": 0.2, "Omega CL": 0.09, "Omega V": 0.04}


def data_file(name: str, folder: str, rscript: str, saved: harness.Saved) -> str:
    """A fit's CSV file. Data from nlmixr2data are written into the folder."""
    source, _, data_set = FITS[name]["data"].partition("::")
    if source == "chi_pk":
        return str(chi.library.DataLibrary().path(data_set))
    columns = saved.get(f"nlmixr2data {data_set}", harness.run, rscript, R_SCRIPT, name, "data")
    path = Path(folder) / f"{name}.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


def problem_of(name: str, data: Any) -> chi.ProblemModellingController:
    """The model of a fit, on a file or DataFrame."""
    case = FITS[name]
    model = chi.EquationModel("\n".join(case["equations"]), outputs=case["outputs"])
    problem = chi.ProblemModellingController(model, [getattr(chi, e)() for e in case["errors"]])
    if case["fixed"]:
        problem.fix_parameters(case["fixed"])
    problem.set_data(chi.read_events(data))
    problem.set_population_model(
        {
            tuple(block): chi.MultivariateLogNormalModel(len(block))
            if len(block) > 1
            else chi.LogNormalModel()
            for block in case["blocks"]
        }
    )
    return problem


def start_of(name: str) -> dict[str, Any]:
    """A fit's ``initial`` and ``omega``."""
    case = FITS[name]
    omega = pd.DataFrame(0.0, index=list(case["omega"]), columns=list(case["omega"]))
    for block in case["blocks"]:
        omega.loc[block, block] = case.get("covariance", 0.0)
    for parameter, variance in case["omega"].items():
        omega.loc[parameter, parameter] = variance
    return {"initial": case["initial"], "omega": omega}


def simulated_study(n_subjects: int, seed: int) -> pd.DataFrame:
    """Data for the model of ``theo``, from its closed form: one oral dose and 10 samples each."""
    rng = np.random.default_rng(seed)
    ka, clearance, volume = (
        rng.lognormal(np.log(TRUTH[name]), np.sqrt(TRUTH[f"Omega {name}"]), (n_subjects, 1))
        for name in ("ka", "CL", "V")
    )
    dose, ke, times = 320, clearance / volume, np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    conc = dose / volume * ka / (ka - ke) * (np.exp(-ke * times) - np.exp(-ka * times))
    table = pd.DataFrame(
        {
            "ID": np.repeat(np.arange(1, n_subjects + 1), len(times)),
            "TIME": np.tile(times, n_subjects),
            "DV": rng.normal(conc, TRUTH["Sigma"]).ravel(),
        }
    )
    is_dose = table["TIME"].eq(0).astype(int)
    return table.assign(EVID=is_dose, AMT=dose * is_dose)


def spread(typical: dict[str, float], n_subjects: int) -> pd.DataFrame:
    """Log-normal parameters by ID, from a sequence that R computes alike."""
    ids = np.arange(1, n_subjects + 1)
    z = ndtri(np.outer(ids, np.sqrt(DESIGN["primes"][: len(typical)])) % 1)
    values = np.exp(DESIGN["log_sd"] * z) * list(typical.values())
    return pd.DataFrame(values, index=ids, columns=list(typical))


def simulation_model(name: str) -> chi.EquationModel:
    case = SIMULATIONS[name]
    model = chi.EquationModel("\n".join(case["equations"]), outputs=["conc"])
    model.set_solver(case["solver"])
    model.set_tolerance(abs_tol=DESIGN["abs_tol"], rel_tol=DESIGN["rel_tol"])
    return model


def simulation_inputs(name: str, call: str, n_subjects: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Parameters and events. ``predict`` gets all subjects' rows, and a batch one subject's."""
    times = np.linspace(0, DESIGN["last_time"], DESIGN["n_times"] + 1)
    ids = np.arange(1, n_subjects + 1 if call == "predict" else 2)
    is_dose = np.tile(times == 0, len(ids)).astype(int)
    events = {
        "ID": np.repeat(ids, len(times)),
        "TIME": np.tile(times, len(ids)),
        "EVID": is_dose,
        "AMT": is_dose * float(DESIGN["dose"]),
        "II": is_dose * float(DESIGN["interval"]),
        "ADDL": is_dose * (DESIGN["n_doses"] - 1),
    }
    return spread(SIMULATIONS[name]["typical"], n_subjects), pd.DataFrame(events)


def curves(result: Any) -> np.ndarray:
    """The result of either call as ``(n_subjects, n_times)``."""
    values = result["conc"].to_numpy() if isinstance(result, pd.DataFrame) else result
    return values.reshape(-1, DESIGN["n_times"])
