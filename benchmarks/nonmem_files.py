"""Whether Pharmpy reads the control streams that chi_pk writes, and the results of running them.

Each library model is written on the theophylline study. Pharmpy must find the same starts,
observations and number of compartments. Some models are then fitted by ``chi-pk run``, and Pharmpy
must find the fit's numbers in the .ext, .phi, .cov and $TABLE files. Nothing is timed.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
import numpy as np
from click.testing import CliRunner

import chi_pk as chi
from chi_pk.cli import main as command

ONE_COMPARTMENT = """
tvCL = parameter(3, lower=0)
tvV = parameter(30, lower=0)
tvka = parameter(1.5, lower=0)
sd = parameter(0.7, lower=0)
eta_CL, eta_V ~ random(0.1, 0.01, 0.1)
eta_ka ~ random(0.4)
CL = tvCL * (WT / 70)^0.75 * exp(eta_CL)
V = tvV * exp(eta_V)
dot(depot) = -tvka * exp(eta_ka) * depot
dot(central) = tvka * exp(eta_ka) * depot - {} * central
y ~ normal(central / V, sd)
"""
FITS = {
    "closed form": ("CL / V", "focei"),
    "first order": ("CL / V", "fo"),
    "differential equations": ("CL / (V + central / 100)", "laplace"),
}


def written(name: str, path: Path) -> dict[str, Any]:
    """Write a library model, and give what a reader must find."""
    model, data = chi.library.ModelLibrary().get(name), chi.library.DataLibrary().theophylline()
    model.set_outputs(model.outputs()[:1])
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(data if model.supports_dosing() else data[data["EVID"] == 0])
    values = dict(zip(model.parameters(), model.default_parameters(), strict=True))
    starts = {name: value for name, value in values.items() if value} | {"Sigma": 0.7}
    problem.set_population_model({[n for n in values if values[n] > 0][-1]: chi.LogNormalModel()})
    problem.fix_parameters({name: value for name, value in values.items() if not value})
    fit = problem.fit("focei", starts, max_iterations=0)
    chi.write_nonmem(fit, path)
    return {
        "starts": sorted([*starts.values(), fit.omega.iloc[0, 0]]),
        "observations": data["DV"][data["EVID"] == 0],
        "compartments": len(fit.model.dynamics.states),
    }


def fitted(rate: str, method: str, path: Path) -> dict[str, Any]:
    """Write a control stream and run it, and give what a reader must find in its results."""
    problem = chi.ProblemModellingController(chi.Model(ONE_COMPARTMENT.format(rate)))
    problem.set_data(chi.library.DataLibrary().theophylline())
    chi.write_nonmem(problem, path, method)
    CliRunner().invoke(command, ["run", str(path)], catch_exceptions=False)
    fit = chi.load(path.with_name(f"{path.stem}-results") / "result.nc")
    return {
        "ofv": fit.ofv,
        "estimates": sorted(fit.estimates),
        "se": sorted(fit.infer()["se"]),
        "covariance": sorted(fit.covariance().to_numpy().ravel()),
        "etas": fit.etas,
        "individual ofv": fit.ofv,
        "IPRED": fit.table("IPRED")["IPRED"],
        "CWRES": fit.inspect(20).query("RES != 0")["CWRES"],  # Pharmpy drops the others.
    }


def compared(ours: dict[str, dict], paths: list[Path], results: bool, python: str) -> bool:
    theirs = harness.fresh("pharmpy_cases.read_all", list(map(str, paths)), results, python=python)
    rows = []
    for (name, own), other in zip(ours.items(), theirs, strict=True):
        faults = {
            key: harness.differs(np.add(own[key], 1e-99), np.add(other[key], 1e-99), 1e-4)
            for key in own.keys() & other.keys()
        }
        rows.append({"case": name, "check": other.get("error") or harness.check(faults)})
    return harness.report("Results" if results else "Control streams", rows)


def main() -> int:
    python = harness.parser(__doc__, (), "", "pharmpy-python").parse_args().pharmpy_python
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.ctl") for name in chi.library.ModelLibrary().list()}
        models = {name: written(name, path) for name, path in paths.items()}
        runs = {name: Path(folder, f"run{k}.ctl") for k, name in enumerate(FITS)}
        fits = {name: fitted(*FITS[name], path) for name, path in runs.items()}
        copies = [path.with_name(f"{path.stem}-results") / path.name for path in runs.values()]
        passed = compared(models, [*paths.values()], False, python)
        return int(not (compared(fits, copies, True, python) and passed))


if __name__ == "__main__":
    sys.exit(main())
