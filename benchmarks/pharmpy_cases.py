"""What Pharmpy makes of control streams and of their results. ``nonmem_files.py`` runs it."""

from typing import Any

from pharmpy.modeling import read_model
from pharmpy.tools import read_modelfit_results


def read_all(paths: list[str], with_results: bool) -> list[dict[str, Any]]:
    """Numbers by name for each file, or its ``error``."""
    found = []
    for path in paths:
        try:
            found.append(_results(path) if with_results else _model(path))
        except Exception as error:
            found.append({"error": repr(error)[:80]})
    return found


def _model(path: str) -> dict[str, Any]:
    model = read_model(path)
    system = model.statements.ode_system
    return {
        "starts": sorted(own.init for own in model.parameters.nonfixed),
        "observations": model.dataset.query("MDV == 0")["DV"].to_numpy(),
        "compartments": 0 if system is None else len(system.compartment_names),
    }


def _results(path: str) -> dict[str, Any]:
    results = read_modelfit_results(path)
    return {
        "ofv": results.ofv,
        "estimates": sorted(results.parameter_estimates),
        "se": sorted(results.standard_errors),
        "covariance": sorted(results.covariance_matrix.to_numpy().ravel()),
        "etas": results.individual_estimates.to_numpy(),
        "individual ofv": results.individual_ofv.sum(),
        "IPRED": results.predictions["IPRED"].to_numpy(),
        "CWRES": results.residuals["CWRES"].to_numpy(),
    }
