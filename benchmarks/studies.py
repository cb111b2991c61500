"""A bootstrap on two workers against one: on this machine's cores, and on a Dask cluster.

The study is simulated, with one oral dose and 10 samples a subject, and is fitted by FOCEI. Unlike
in the other scripts, times are on the wall clock, so the machine needs two idle cores. Local times
include starting the second process, which weighs on a short study. A cluster's workers are running
and have fitted once. Every table of replicates must equal the first, bit for bit.
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import cases
import harness
from distributed import Client, LocalCluster

import chi_pk as chi

TARGET = 1.7


def rows(n_subjects: int, n_replicates: int) -> Iterator[harness.Row]:
    problem = cases.problem_of("theo", cases.simulated_study(n_subjects, seed=1))
    fit = problem.fit("focei", **cases.start_of("theo"))

    def timed(client: Any = None) -> tuple[Any, float]:
        fit.bootstrap(4, seed=0, client=client)
        return harness.timed(lambda: fit.bootstrap(n_replicates, 1, client), time.perf_counter)

    def here(n_workers: int) -> tuple[Any, float]:
        chi.set_threads(n_workers)
        return timed()

    def on_dask(n_workers: int) -> tuple[Any, float]:
        where = {"host": "127.0.0.1", "dashboard_address": None}
        with (
            LocalCluster(n_workers=n_workers, threads_per_worker=1, **where) as cluster,
            Client(cluster) as client,
        ):
            return timed(client)

    reference = None
    for name, run in (("this machine", here), ("Dask", on_dask)):
        (first, one), (second, two) = run(1), run(2)
        reference = first if reference is None else reference
        faults = {"numbers differ": not (first.equals(reference) and second.equals(reference))}
        yield {
            "subjects": n_subjects,
            "where": name,
            "one worker s": one,
            "two workers s": two,
            "ratio": one / two,
            "converged %": 100 * second["converged"].mean(),
            "check": harness.check(faults),
        }


def main() -> bool:
    parser = harness.parser(__doc__)
    parser.add_argument("--subjects", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--replicates", type=int, default=200)
    given = parser.parse_args()
    return harness.report(
        f"{given.replicates} replicates (target: a ratio of {TARGET})",
        (row for n in given.subjects for row in rows(n, given.replicates)),
    )


if __name__ == "__main__":
    sys.exit(not main())
