"""Simulated studies of the sizes that people fit, in calls that every release has.

Each gives its equations, its errors, its random effects, the values that generate the data, a
start, and its records without DV. ``n`` is the number of subjects.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import chi_pk as chi

ORAL = """
dot(depot) = -ka * depot
dot(central) = ka * depot - CL / V * central
conc = central / V
"""
COMBINED = {"Sigma base": 0.05, "Sigma rel.": 0.15}


class Study(NamedTuple):
    equations: str
    errors: dict[str, str]  # the error model of each output
    truth: dict[str, float]
    omega: dict[str, float]
    records: pd.DataFrame
    covariates: tuple[str, ...] = ()
    is_block: bool = False
    between_occasions: tuple[str, ...] = ()

    def problem(self, data: pd.DataFrame) -> Any:
        model = chi.EquationModel(self.equations, list(self.errors), list(self.covariates))
        errors = [getattr(chi, f"{name}ErrorModel")() for name in self.errors.values()]
        problem = chi.ProblemModellingController(model, errors)
        problem.set_data(chi.read_events(data))
        kind = chi.MultivariateLogNormalModel if self.is_block else chi.LogNormalModel
        problem.set_population_model({tuple(self.omega): kind(n_dim=len(self.omega))})
        if self.between_occasions:
            problem.set_occasions("OCC", list(self.between_occasions))
        return problem

    def simulated(self, seed: int = 1) -> pd.DataFrame:
        data = self.records.assign(DV=1.0)
        iov = {f"Omega {name} between occasions": 0.03 for name in self.between_occasions}
        drawn = self.problem(data).simulate(self.truth | iov, self.omega, seed=seed)
        data.loc[data["EVID"] == 0, "DV"] = [float(f"{y:.5g}") for y in drawn["DV"]]
        return data

    def start(self) -> tuple[dict[str, float], dict[str, float]]:
        """Each value is 30% off, up and down in turn, and each variance is 0.1."""
        shares = np.resize([1.3, 0.7], len(self.truth))
        initial = {name: x * own for (name, x), own in zip(self.truth.items(), shares, strict=True)}
        return initial, dict.fromkeys(self.omega, 0.1)


def _records(n: int, of_subject: Callable[[int, Any], list[dict[str, Any]]]) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    rows = [{"ID": i, **row} for i in range(1, n + 1) for row in of_subject(i, rng)]
    table = pd.DataFrame(rows).fillna(0).sort_values(["ID", "TIME"], kind="stable")
    return table.assign(EVID=1 * (table["AMT"] > 0)).reset_index(drop=True)


def phase_three(n: int = 1000) -> Study:
    """Two compartments with a lag, at steady state on three occasions; ten covariate effects."""
    equations = """
    body = (WT / 70)^cl_wt * (AGE / 50)^cl_age * (CRCL / 90)^cl_crcl
    habits = exp(cl_sex * SEX + cl_smoker * SMOKER + cl_inhibitor * INHIBITOR)
    volume = V1 * (WT / 70)^v_wt * (ALB / 40)^v_alb * exp(v_sex * SEX)
    absorption = ka * exp(ka_fed * FED) * depot
    conc = central / volume
    dot(depot) = -absorption
    dot(central) = absorption - CL * body * habits * conc - Q * (conc - peripheral / V2)
    dot(peripheral) = Q * (conc - peripheral / V2)
    lag(depot) = tlag
    """
    names = ("WT", "AGE", "CRCL", "ALB", "SEX", "SMOKER", "INHIBITOR", "FED")

    def visits(_: int, rng: Any) -> list[dict[str, Any]]:
        sizes = rng.lognormal(np.log([70, 50, 90, 40]), [0.2, 0.25, 0.3, 0.1]).round()
        own = dict(zip(names, [*sizes, *(rng.random(4) < [0.5, 0.25, 0.2, 0.4])], strict=True))
        rows = []
        for k, spans in enumerate([[(0.2, 1.5), (2, 5)], [(9, 11.9)], [(1, 4), (5, 9)]]):
            rows.append({"OCC": k + 1, "TIME": 672 * k, "AMT": 100, "SS": 1, "II": 12})
            rows += [{"OCC": k + 1, "TIME": 672 * k + round(rng.uniform(*s), 2)} for s in spans]
        return [{name: float(x) for name, x in own.items()} | row for row in rows]

    truth = {"CL": 5, "V1": 40, "ka": 1.2, "Q": 8, "V2": 80, "tlag": 0.4, **COMBINED}
    truth |= {"cl_wt": 0.75, "cl_age": -0.3, "cl_crcl": 0.4, "cl_sex": -0.15, "cl_smoker": 0.25}
    truth |= {"cl_inhibitor": -0.4, "v_wt": 1, "v_alb": -0.5, "v_sex": -0.1, "ka_fed": -0.5}
    omega, errors = {"CL": 0.09, "V1": 0.12, "ka": 0.25}, {"conc": "CombinedGaussian"}
    return Study(equations, errors, truth, omega, _records(n, visits), names, True, ("CL",))


def tmdd(n: int = 100) -> Study:
    """Four stiff states; free drug and total target, ten times each."""
    equations = """
    conc = central / V1
    total = target + bound
    binding = 10 * (conc * target - KD * bound)
    dot(central) = -CL * conc - Q * (conc - peripheral / V2) - binding * V1
    dot(peripheral) = Q * (conc - peripheral / V2)
    dot(target) = kdeg * (R0 - target) - binding
    dot(bound) = binding - kint * bound
    init(target) = R0
    """

    def samples(i: int, _: Any) -> list[dict[str, Any]]:
        times = (0.04, 0.25, 1, 2, 4, 7, 14, 21, 28, 42)
        rows = [{"TIME": t, "DVID": output} for t in times for output in (1, 2)]
        return [{"TIME": 0, "AMT": (100, 300, 1000, 3000)[i % 4]}, *rows]

    truth = {"CL": 0.2, "V1": 3, "Q": 0.5, "V2": 2.5, "R0": 2, "kint": 0.2, "kdeg": 1, "KD": 0.5}
    truth |= {"conc Sigma log": 0.15, "total Sigma log": 0.15}
    omega = {"CL": 0.09, "V1": 0.04, "R0": 0.09, "kint": 0.06}
    errors = {"conc": "Exponential", "total": "Exponential"}
    return Study(equations, errors, truth, omega, _records(n, samples))


def neutropenia(n: int = 200) -> Study:
    """Friberg's model over three cycles, with the drug's own concentrations."""
    equations = """
    conc = central / V
    ktr = 4 / MTT
    dot(central) = -CL * conc
    dot(stem) = ktr * stem * ((1 - slope * conc) * (ANC0 / anc)^gamma - 1)
    dot(first) = ktr * (stem - first)
    dot(second) = ktr * (first - second)
    dot(third) = ktr * (second - third)
    dot(anc) = ktr * (third - anc)
    """ + "\n".join(f"init({name}) = ANC0" for name in ("stem", "first", "second", "third", "anc"))

    def cycles(i: int, rng: Any) -> list[dict[str, Any]]:
        rows = [{"TIME": 504 * k, "AMT": (100, 150, 200)[i % 3], "RATE": 100} for k in range(3)]
        rows += [{"TIME": t, "DVID": 1} for t in (2.5, 6, 24)]
        days = np.add.outer([0, 21, 42], [4, 8, 12, 18]).ravel() + rng.integers(-1, 2, 12)
        return [*rows, *({"TIME": 24 * day, "DVID": 2} for day in [0, *days])]

    truth = {"CL": 10, "V": 100, "MTT": 110, "slope": 2.5, "ANC0": 5, "gamma": 0.17}
    truth |= {"conc Sigma log": 0.15, "anc Sigma log": 0.2}
    omega = {"CL": 0.09, "V": 0.06, "MTT": 0.03, "slope": 0.1, "ANC0": 0.1}
    errors = {"conc": "Exponential", "anc": "Exponential"}
    return Study(equations, errors, truth, omega, _records(n, cycles))


def antibody(n: int = 300) -> Study:
    """Twelve doses under the skin, with linear and saturable elimination."""
    equations = """
    conc = central / (V1 * (WT / 70)^v_wt)
    loss = (CL * (WT / 70)^cl_wt + Vmax / (Km + conc)) * conc
    dot(depot) = -ka * depot
    dot(central) = ka * depot - loss - Q * (conc - peripheral / V2)
    dot(peripheral) = Q * (conc - peripheral / V2)
    """

    def visits(i: int, rng: Any) -> list[dict[str, Any]]:
        rows = [{"TIME": 0, "AMT": (50, 150, 450)[i % 3], "II": 14, "ADDL": 11}]
        rows += [{"TIME": t} for t in (1, 4, 7, 13.9, 55.9, 111.9, 157, 168, 182, 210)]
        return [
            {"WT": weight, **row} for weight in [round(rng.lognormal(4.3, 0.2))] for row in rows
        ]

    truth = {"CL": 0.2, "V1": 3.5, "ka": 0.3, "Q": 0.5, "V2": 2.5, "Vmax": 1.5, "Km": 2}
    truth |= {"cl_wt": 0.8, "v_wt": 0.6, **COMBINED}
    omega = {"CL": 0.09, "V1": 0.06, "ka": 0.15, "Vmax": 0.1}
    errors = {"conc": "CombinedGaussian"}
    return Study(equations, errors, truth, omega, _records(n, visits), ("WT",))


def occasions(n: int = 200, n_occasions: int = 10) -> Study:
    """A dose a day, each an occasion with three samples, for clearance and absorption."""

    def days(_: int, rng: Any) -> list[dict[str, Any]]:
        rows = []
        for day in range(n_occasions):
            hours = rng.uniform([0.3, 2, 8], [2, 8, 23]).round(2)
            rows.append({"OCC": day + 1, "TIME": 24 * day, "AMT": 200})
            rows += [{"OCC": day + 1, "TIME": 24 * day + hour} for hour in hours]
        return rows

    truth, omega = {"CL": 6, "V": 40, "ka": 1.2, **COMBINED}, {"CL": 0.09, "V": 0.06, "ka": 0.2}
    errors = {"conc": "CombinedGaussian"}
    return Study(ORAL, errors, truth, omega, _records(n, days), between_occasions=("CL", "ka"))


def varying_lag(n: int = 200) -> Study:
    """A lag that varies between subjects, so that many have more than one mode."""

    def samples(*_: Any) -> list[dict[str, Any]]:
        return [{"TIME": 0, "AMT": 200}, *({"TIME": t} for t in (0.25, 0.5, 1, 2, 4, 8, 12, 24))]

    truth = {"CL": 3, "V": 30, "ka": 1.2, "tlag": 0.6, **COMBINED}
    omega, errors = {"CL": 0.09, "V": 0.05, "ka": 0.2, "tlag": 0.1}, {"conc": "CombinedGaussian"}
    return Study(ORAL + "lag(depot) = tlag", errors, truth, omega, _records(n, samples))


def monitored(n: int, n_samples: int) -> Study:
    """A dose a day, and a sample every 72 minutes."""

    def samples(*_: Any) -> list[dict[str, Any]]:
        doses = {"TIME": 0, "AMT": 200, "II": 24, "ADDL": n_samples // 20}
        return [doses, *({"TIME": 0.5 + 1.2 * j} for j in range(n_samples))]

    truth, omega = {"CL": 3, "V": 30, "ka": 1.2, **COMBINED}, {"CL": 0.09, "V": 0.05, "ka": 0.2}
    return Study(ORAL, {"conc": "CombinedGaussian"}, truth, omega, _records(n, samples))


STUDIES = {
    study.__name__: study
    for study in (phase_three, tmdd, neutropenia, antibody, occasions, varying_lag)
}
