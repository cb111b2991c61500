"""How FOCEI's time and memory grow with the number of subjects.

Each subject has one oral dose and 10 samples, simulated from a closed form. Each size runs in a new
process, after a small fit that loads and compiles all that is needed. Times are CPU seconds on one
thread, from the DataFrame to the estimates. "peak MB" is the whole process's resident memory, and
"added MB" what the data and the fit add to it. The typical values must lie near the true ones.
"""

import resource
import sys
from typing import Any

import cases
import harness

LIMIT_MB = 1000


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(n_subjects: int) -> harness.Row:
    def fit(data: Any) -> Any:
        return cases.problem_of("theo", data).fit("focei", **cases.start_of("theo"))

    fit(cases.simulated_study(10, seed=0))
    before, data = peak_megabytes(), cases.simulated_study(n_subjects, seed=1)
    result, seconds = harness.timed(lambda: fit(data))
    peak = peak_megabytes()
    seconds = min(seconds, harness.best(lambda: fit(data), 2))
    errors = [result.typical_values[name] / cases.TRUTH[name] - 1 for name in ("ka", "CL", "V")]
    error = max(map(abs, errors))
    # Four standard errors of the most variable parameter, and 2% for FOCEI's own bias.
    allowed = 4 * (cases.TRUTH["Omega ka"] / n_subjects) ** 0.5 + 0.02
    faults = {"not converged": not result.converged, "estimates are off": not error < allowed}
    return {
        "subjects": n_subjects,
        "s": seconds,
        "ms a subject": 1e3 * seconds / n_subjects,
        "peak MB": peak,
        "added MB": peak - before,
        "added kB a subject": 1e3 * (peak - before) / n_subjects,
        "largest error %": 100 * error,
        "check": harness.check(faults),
    }


def main() -> bool:
    parser = harness.parser(__doc__)
    parser.add_argument("--subjects", type=int, nargs="+", default=[100, 1000, 10_000])
    return harness.report(
        f"FOCEI (targets: level costs a subject, and a peak under {LIMIT_MB:,} MB)",
        (harness.fresh("fit_scaling.measure", n) for n in parser.parse_args().subjects),
    )


if __name__ == "__main__":
    sys.exit(not main())
