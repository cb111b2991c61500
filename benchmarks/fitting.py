"""Population fits beside nlmixr2, on the same data, models and starts.

Times are CPU seconds on one thread, from the model's text to the estimates, without standard errors
or tables on either side. Cold is the first fit in a new process with an empty kernel cache, and
warm the best of the next three. nlmixr2's warm time is the least of its first fit, its second and
its optimiser alone.

"gain" is our objective at nlmixr2's estimates less that at ours, so it is positive where our fit is
the better. For FOCE and FOCEI, "gap" is the difference between the two programs' objectives at
nlmixr2's estimates, which shows that they minimise one function. It has no meaning for the other
methods, after which nlmixr2 reports another objective or none.
"""

import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import cases
import harness
import pandas as pd

METHODS = ["fo", "foce", "focei", "laplace", "agq", "saem"]
SAME = 0.1  # in the objective
SAME_IF_STOCHASTIC = 1.0  # SAEM's estimates and its objective both carry Monte Carlo error.


def measure(name: str, method: str, path: str, peer: dict[str, Any]) -> dict[str, Any]:
    options = {"seed": 1} | ({"n_nodes": cases.FITS[name]["n_nodes"]} if method == "agq" else {})
    start = cases.start_of(name)

    def fit(**settings: Any) -> tuple[float, bool]:
        result = cases.problem_of(name, path).fit(method, **options, **settings)
        return result.ofv, result.converged

    (ofv, converged), cold = harness.timed(lambda: fit(**start))
    warm = harness.best(lambda: fit(**start))
    names = peer["omega"]["names"]
    omega = pd.DataFrame(peer["omega"]["matrix"], index=names, columns=names)
    at_peer, _ = fit(initial=peer["typical_values"], omega=omega, max_iterations=0)
    return {"cold": cold, "warm": warm, "ofv": ofv, "converged": converged, "at_peer": at_peer}


def compare(name: str, method: str, path: str, peer: dict[str, Any]) -> harness.Row:
    row = {"case": name, "method": method}
    try:
        own = harness.fresh("fitting.measure", name, method, path, peer)
    except harness.RunFailed as failure:  # The other rows may have cost the peer minutes.
        print(failure, file=sys.stderr)
        return row | {"check": "failed"}
    gain, is_shared = own["at_peer"] - own["ofv"], method in ("foce", "focei")
    gap = own["at_peer"] - peer["ofv"] if is_shared else float("nan")
    faults = {
        "not converged": not own["converged"],
        "worse fit": not gain > -(SAME_IF_STOCHASTIC if method == "saem" else SAME),
        "objectives differ": is_shared and not abs(gap) < SAME,
    }
    row |= harness.cold_and_warm(own, peer)
    row |= {"warm target": 50 if method == "focei" else 10, "OFV": f"{own['ofv']:.2f}"}
    return row | {"gain": gain, "gap": gap, "check": harness.check(faults)}


def rows(args: Any, folder: str) -> Iterator[harness.Row]:
    saved = harness.Saved(args.saved)
    for name in args.only:
        path = cases.data_file(name, folder, args.rscript, saved)
        for method in cases.FITS[name]["methods"]:
            if method in args.methods:
                command = (args.rscript, cases.R_SCRIPT, name, method, path)
                peer = saved.get(f"nlmixr2 {name}, {method}", harness.run, *command)
                yield compare(name, method, path, peer)


def main() -> bool:
    parser = harness.parser(__doc__, cases.FITS, "rscript")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return harness.report("Fits beside nlmixr2 (cold target: 10)", rows(args, folder))


if __name__ == "__main__":
    sys.exit(not main())
