"""Short ways to write models and event tables, and finite differences of them."""

import numpy as np
import pandas as pd

import chi_pk as chi
from chi_pk.data.reader import as_event_table

SOLVERS = ["linear", "explicit", "stiff"]
ODE_SOLVERS = ["explicit", "stiff"]


def build(equations, outputs, solver="auto", covariates=()):
    model = chi.EquationModel(equations, outputs, covariates)
    model.set_solver(solver)
    return model


def dose(time, amount, **columns):
    return {"TIME": time, "EVID": 1, "AMT": amount, **columns}


def samples(*times, **columns):
    return [{"TIME": time, "EVID": 0, **columns} for time in times]


def table(*rows):
    return pd.DataFrame(rows).fillna(0).assign(ID=1)


def simulator_of(model, events):
    schedule = as_event_table(events).schedule(
        *model._dose_targets(), model._covariates(), modelled=model._modelled_infusions()
    )
    return model._simulator(schedule, {})


def assert_sensitivities(model, parameters, events, tolerance=2e-5):
    """Forward sensitivities at the default tolerance, against differences of tight solves."""
    parameters = np.asarray(parameters, dtype=float)
    wrt = tuple(range(len(parameters)))
    solution = simulator_of(model, events)(parameters[None, None], wrt)
    assert solution.failure is None, solution.failure()
    tight = model.copy()
    tight.set_tolerance(rel_tol=1e-12)
    shifts = np.diag(1e-5 * parameters)
    up, down = (tight.simulate_batch(parameters + sign * shifts, events)[:, 0] for sign in (1, -1))
    np.testing.assert_allclose(
        solution.sensitivities[:, 0] * parameters[:, None],
        (up - down) / 2e-5,
        rtol=tolerance,
        atol=tolerance * np.abs(solution.values).max(),
    )
