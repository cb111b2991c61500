"""Residual tables with NPDE, and a visual predictive check, beside nlmixr2's of the same fit.

nlmixr2 fits each case by FOCEI, and chi_pk takes its estimates. The fits are not timed. Times are
CPU seconds on one thread. Cold is the first call after the fit, in a process whose kernel cache
was empty, and warm is the best later one.

"residuals" is Fit.inspect beside addTable with CWRES and NPDE. "vpc" is Fit.vpc beside vpcSim and
a data.table summary into the same bins. cases.json gives both sides their numbers of simulations.
Neither side draws a figure.

"gap" is the largest relative difference in PRED, IPRED and IWRES, or in the VPC's medians. Single
CWRES and NPDE depend on how a program decorrelates them, and nlmixr2's differ from ours. So only
their means and SDs are compared, to within three standard errors of a mean.
"""

import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import cases
import harness
import numpy as np
import pandas as pd

SAME, SAME_IF_SIMULATED = 0.02, 0.05


def measure(name: str, path: str, peer: dict[str, Any]) -> dict[str, Any]:
    names, design = peer["omega"]["names"], cases.DIAGNOSTICS
    omega = pd.DataFrame(peer["omega"]["matrix"], index=names, columns=names)
    fit = cases.problem_of(name, path).fit("focei", peer["typical_values"], omega, max_iterations=0)
    steps = {
        "residuals": lambda: fit.inspect(design["n_npde"]),
        "vpc": lambda: fit.vpc(design["n_vpc"], bins=design["edges"][name], seed=1).table,
    }
    results = {}
    for step, work in steps.items():
        table, cold = harness.timed(work)
        results[step] = table.to_dict("list") | {"cold": cold, "warm": harness.best(work)}
    return results


def agreement(step: str, own: dict[str, Any], peer: dict[str, Any]) -> harness.Row:
    if step == "vpc":
        gap = harness.gap(own["median"], peer["median"])
        return {"gap": gap, "check": harness.check({"bands differ": not gap < SAME_IF_SIMULATED})}
    gap = max(harness.gap(own[name], peer[name]) for name in ("PRED", "IPRED", "IWRES"))
    faults = {"predictions differ": not gap < SAME}
    for name in ("CWRES", "NPDE"):
        shifts = [moment(own[name]) - moment(peer[name]) for moment in (np.mean, np.std)]
        faults[f"{name} differ"] = not np.abs(shifts).max() < 3 / np.sqrt(len(own[name]))
    return {"gap": gap, "check": harness.check(faults)}


def rows(args: Any, folder: str) -> Iterator[harness.Row]:
    saved = harness.Saved(args.saved)
    for name in args.only:
        path = cases.data_file(name, folder, args.rscript, saved)
        command = (args.rscript, cases.R_SCRIPT, name, "diagnose", path)
        peer = saved.get(f"nlmixr2 {name}, diagnose", harness.run, *command)
        estimates = {key: peer[key] for key in ("typical_values", "omega")}
        for step, own in harness.fresh("diagnostics.measure", name, path, estimates).items():
            row = {"case": name, "step": step} | harness.cold_and_warm(own, peer[step])
            yield row | agreement(step, own, peer[step])


def main() -> bool:
    args = harness.parser(__doc__, cases.DIAGNOSTICS["edges"], "rscript").parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return harness.report("Diagnostics beside nlmixr2 (target: 10)", rows(args, folder))


if __name__ == "__main__":
    sys.exit(not main())
