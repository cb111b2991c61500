"""Simulation beside rxode2, and stiff SBML models beside libRoadRunner.

Times are CPU seconds on one thread.

rxode2: each subject has 14 doses and 100 samples, and both sides have the same tolerances. Times
run from the model's text to the result. Cold is the first run in a new process with an empty kernel
cache, and warm the best of the next three. rxode2 takes one event table for all subjects and
returns a matrix, with the faster of its two main solvers. predict is held to that same time, though
it reads a DataFrame with every subject's rows and returns one.

libRoadRunner: times leave out loading and compiling. Each side's error is measured against
libRoadRunner's solution at a tolerance of 1e-12, which ours at 1e-12 must match. For each of the
peer's tolerances, we run at the loosest at which our error is no larger.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cases
import harness
import stiff_sbml

TARGETS = {"simulate_batch": 10, "predict": 3}
PEER_TOLERANCES = [1e-4, 1e-6, 1e-8]


def measure(name: str, call: str, n_subjects: int) -> dict[str, Any]:
    parameters, events = cases.simulation_inputs(name, call, n_subjects)

    def work() -> Any:
        return getattr(cases.simulation_model(name), call)(parameters, events)

    result, cold = harness.timed(work)
    curves = cases.curves(result)
    values = {"mean": curves.mean(), "first": curves[:10].ravel()}
    return values | {"cold": cold, "warm": harness.best(work)}


def beside_rxode2(name: str, args: Any, saved: harness.Saved) -> Iterator[harness.Row]:
    label = f"rxode2 {name}, {args.subjects} subjects"
    peer = saved.get(
        label, harness.run, args.rscript, cases.R_SCRIPT, name, "simulate", args.subjects
    )
    for call, target in TARGETS.items():
        own = harness.fresh("simulation.measure", name, call, args.subjects)
        faults = {f"{k} differs": harness.differs(own[k], peer[k], 1e-5) for k in ("mean", "first")}
        row = {"case": name, "call": call} | harness.cold_and_warm(own, peer)
        yield row | {"warm target": target, "check": harness.check(faults)}


def beside_roadrunner(name: str, n_sets: int, saved: harness.Saved) -> list[harness.Row]:
    with tempfile.TemporaryDirectory() as folder:
        job = (name, stiff_sbml.model_file(name, folder), n_sets)
        label = f"libRoadRunner {name}, {n_sets} sets"
        peer = saved.get(label, harness.fresh, "stiff_sbml.measure_peer", *job, PEER_TOLERANCES)
        peer_path = Path(folder) / "peer.json"  # too long for a command line
        peer_path.write_text(json.dumps(peer))
        return harness.fresh("stiff_sbml.measure", *job, str(peer_path))


def main() -> bool:
    parser = harness.parser(__doc__, [*cases.SIMULATIONS, *stiff_sbml.TYPICAL], "rscript")
    parser.add_argument("--subjects", type=int, default=10_000, help="beside rxode2")
    parser.add_argument("--sets", type=int, default=1000, help="beside libRoadRunner")
    args = parser.parse_args()
    saved = harness.Saved(args.saved)
    dosed = [name for name in args.only if name in cases.SIMULATIONS]
    stiff = [name for name in args.only if name in stiff_sbml.TYPICAL]
    return harness.report(
        f"{args.subjects:,} subjects beside rxode2",
        (row for name in dosed for row in beside_rxode2(name, args, saved)),
    ) & harness.report(
        f"{args.sets:,} parameter sets beside libRoadRunner, at equal accuracy (target: 2)",
        (row for name in stiff for row in beside_roadrunner(name, args.sets, saved)),
    )


if __name__ == "__main__":
    sys.exit(not main())
