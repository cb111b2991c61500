"""Fits of studies of real size with their standard errors, beside an earlier release.

The studies are those of real_studies.py. Cold includes compilation, and the ratio is that of the
cold times. The check is that the fit converges no more than 0.01 above the release's objective (for
SAEM, within its noise), and at the same optimum has its standard errors to 2%.

With --scaling, the script instead times more occasions, more rows a subject, and two threads
against one. The last is on the wall clock, so the machine needs two idle cores.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from typing import Any

import harness
import pandas as pd
import real_studies
from real_studies import STUDIES, Study

import chi_pk as chi

LONG = 10  # seconds; a fit that takes longer is not repeated


def fitted(study: Study, data: pd.DataFrame, method: str = "focei") -> tuple[Any, pd.DataFrame]:
    fit = study.problem(data).fit(method, *study.start(), seed=1)
    return fit, fit.infer("sandwich")


def measure(name: str, method: str, path: str) -> harness.Row:
    warnings.simplefilter("ignore")
    study, data = STUDIES[name](), pd.read_csv(path)
    (fit, table), cold = harness.timed(lambda: fitted(study, data, method))
    warm = cold if cold > LONG else harness.best(lambda: fitted(study, data, method), 1)
    result = {"cold": cold, "warm": warm, "ofv": fit.ofv, "converged": bool(fit.converged)}
    return result | {"se": table["se"].to_dict()}


def beside_release(args: Any) -> Iterator[harness.Row]:
    saved = harness.Saved(args.saved)
    for name in args.only:
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            STUDIES[name]().simulated().to_csv(file.name, index=False)
            for method in args.methods:
                call = "real_size.measure", name, method, file.name
                own = harness.fresh(*call)
                peer = saved.get(
                    f"{name} {method}", harness.fresh, *call, python=args.release_python
                )
                yield {"study": name, "method": method, **compared(own, peer, method == "saem")}


def compared(own: harness.Row, peer: harness.Row, is_noisy: bool) -> harness.Row:
    gain, change = (
        peer["ofv"] - own["ofv"],
        (pd.Series(own["se"]) / pd.Series(peer["se"]) - 1).abs().max(),
    )
    faults = {
        "not converged": not own["converged"],
        "higher": gain < (-3 if is_noisy else -0.01),
        "standard errors": not is_noisy and abs(gain) < 0.01 and change > 0.02,
    }
    row = {"warm s": own["warm"], "cold s": own["cold"], "release s": peer["cold"]}
    row |= {"ratio": peer["cold"] / own["cold"], "gain": gain, "SE change %": 100 * change}
    return row | {"check": harness.check(faults)}


def scaling() -> Iterator[harness.Row]:
    def row(what: str, size: int, study: Study, threads: int = 1) -> harness.Row:
        chi.set_threads(threads)
        data = study.simulated()
        fit = fitted(study, data)[0]
        seconds = harness.best(lambda: fitted(study, data), 2, time.perf_counter)
        result = {"what": what, "size": size, "fit s": seconds}
        result["inspect s"] = harness.timed(fit.inspect, time.perf_counter)[1]
        return result | {"check": harness.check({"not converged": not fit.converged})}

    for n in (5, 10, 20, 50):
        yield row("occasions", n, real_studies.occasions(30, n))
    for n in (300, 1000, 3000, 10_000):
        yield row("rows a subject", n, real_studies.monitored(10, n))
    for name in ("phase_three", "tmdd", "antibody"):
        for threads in (1, 2):
            yield row(f"threads, {name}", threads, STUDIES[name](), threads)


def main() -> bool:
    parser = harness.parser(__doc__, STUDIES, "release-python")
    parser.add_argument("--methods", nargs="+", default=["focei", "laplace", "saem"])
    parser.add_argument("--scaling", action="store_true")
    args = parser.parse_args()
    if args.scaling:
        return harness.report("FOCEI with standard errors, warm", scaling())
    return harness.report("Fits with standard errors", beside_release(args))


if __name__ == "__main__":
    sys.exit(not main())
