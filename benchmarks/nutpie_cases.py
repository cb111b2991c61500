"""nutpie's side of sampling.py, which calls ``measure`` in an environment that has it and PyMC.

The models are those of stan/, compiled by Numba, with 4 chains of 1,000 on one core. The diagonal
metric and centred effects are the fastest settings on these cases. A run that has not mixed is left
out, which favours nutpie.
"""

from typing import Any

import arviz
import harness
import numpy as np
import nutpie
import pandas as pd
import pymc as pm


def theo_pop(doses: pd.DataFrame, rows: pd.DataFrame) -> None:
    subjects, time = pd.Index(doses.ID).get_indexer(rows.ID), rows.TIME.to_numpy(float)
    logs = []
    for name, mean, sd in (("ka", 0, 1), ("CL", 1, 1), ("V", 3.5, 0.5)):
        centre = pm.Normal(f"Log mean {name}", mean, sd)
        spread = pm.HalfNormal(f"Log std. {name}", 1)
        logs.append(pm.Normal(f"log {name}", centre, spread, shape=len(doses)))
    ka, ke = pm.math.exp(logs[0]), pm.math.exp(logs[1] - logs[2])
    scale = doses.AMT.to_numpy(float) * pm.math.exp(logs[0] - logs[2]) / (ka - ke)
    curve = pm.math.exp(-ke[subjects] * time) - pm.math.exp(-ka[subjects] * time)
    sigma = pm.HalfNormal("Pooled Sigma", 1)
    pm.Normal("dv", scale[subjects] * curve, sigma, observed=rows.DV.to_numpy(float))


def bolus(doses: pd.DataFrame, rows: pd.DataFrame) -> None:
    k = pm.TruncatedNormal("k", 0, 5, lower=0.01)
    volume = pm.TruncatedNormal("V", 5.5, 1, lower=1, upper=12)
    sigma = pm.TruncatedNormal("Sigma", 0, 1, lower=0.01)
    curve = float(doses.AMT.iloc[0]) / volume * pm.math.exp(-k * rows.TIME.to_numpy(float))
    pm.Normal("dv", curve, sigma, observed=rows.DV.to_numpy(float))


def measure(name: str, path: str, n_seeds: int) -> dict[str, Any]:
    """The seconds to compile, the median ESS a second, and the posterior of all seeds' draws."""
    table = pd.read_csv(path, na_values=".")
    with pm.Model() as model:
        {"theo_pop": theo_pop, "bolus": bolus}[name](table[table.EVID == 1], table[table.EVID == 0])
    names = [variable.name for variable in model.free_RVs if variable.ndim == 0]
    compiled, compiling = harness.timed(lambda: nutpie.compile_pymc_model(model))
    nutpie.sample(compiled, draws=10, tune=10, chains=1, seed=0, progress_bar=False)
    rates, runs = [], []
    for seed in range(1, 10 * n_seeds):
        before = harness.cpu()
        trace = nutpie.sample(compiled, chains=4, cores=1, seed=seed, progress_bar=False)
        seconds = harness.cpu() - before
        draws = np.array([trace.posterior[own].values for own in names])  # parameter, chain, draw
        if max(map(arviz.rhat, draws)) < 1.05:
            runs.append(draws)
            rates.append(min(map(arviz.ess, draws)) / seconds)
        if len(runs) == n_seeds:
            break
    posterior = {
        label: {"mean": x.mean(), "sd": x.std(ddof=1), "ess_bulk": arviz.ess(x)}
        for label, x in zip(names, np.hstack(runs), strict=True)
    }
    return {"compiling": compiling, "rate": np.median(rates), "posterior": posterior}
