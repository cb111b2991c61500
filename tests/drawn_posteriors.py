"""Small problems, and posteriors for them that are written down instead of sampled."""

import numpy as np
import pandas as pd
import xarray as xr

import chi_pk as chi

BOLUS = "dot(central) = -k * central\nconc = central / V\nhalf = log(2) / k\nscaled = 2 * conc"
DIMS = ("chain", "draw", "individual")


def table(ids=(1, 2), times=(1.0, 3.0), dose=100.0, **columns):
    """A bolus at time 0 and some samples, for each subject."""
    rows = [(i, t, dose * (t == 0), 5.0 if t else np.nan) for i in ids for t in (0, *times)]
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"]).assign(**columns)


def problem_of(population=None, data=None, equations=BOLUS, **model):
    mechanistic = chi.EquationModel(equations, ["conc"], **model)
    problem = chi.ProblemModellingController(mechanistic, chi.GaussianErrorModel())
    problem.set_data(table() if data is None else data)
    if population is not None:
        problem.set_population_model(population)
    return problem


def draws(shared, own=None, ids=("1", "2"), shape=(2, 50), holds="psi"):
    """A posterior, in which every value is broadcast to all draws."""
    variables = {name: (DIMS[:2], np.broadcast_to(a, shape)) for name, a in shared.items()}
    for name, values in (own or {}).items():
        attrs = {"holds": holds} if holds else {}
        variables[name] = (DIMS, np.broadcast_to(values, (*shape, len(ids))), attrs)
    return xr.Dataset(variables, {"individual": list(ids)} if own else None)
