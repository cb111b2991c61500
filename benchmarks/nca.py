"""Times NCA of many oral profiles against the time that pandas takes to read their file.

    python benchmarks/nca.py [N_PROFILES]

Times are CPU seconds, the best of five. The exit status is 1 if NCA from the file takes more than
ten times as long as reading it.
"""

import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import chi_pk as chi

TIMES = np.array([0, 0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])  # The first is the dose's.


def profiles(n: int) -> pd.DataFrame:
    """One-compartment curves with variability and noise."""
    rng = np.random.default_rng(1)
    ka, k, volume = np.array([1.5, 0.09, 30])[:, None, None] * rng.lognormal(0, 0.3, (3, n, 1))
    curves = 320 / volume * ka / (ka - k) * (np.exp(-k * TIMES) - np.exp(-ka * TIMES))
    dose = np.tile(np.arange(len(TIMES)) == 0, n)
    columns = {
        "ID": np.repeat(np.arange(1, n + 1), len(TIMES)),
        "TIME": np.tile(TIMES, n),
        "EVID": dose.astype(int),
        "AMT": 320 * dose,
        "DV": (curves * rng.lognormal(0, 0.1, curves.shape)).round(3).ravel(),
    }
    return pd.DataFrame(columns)


def main() -> int:
    """Print the times and their ratios."""
    n = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "profiles.csv"
        profiles(n).to_csv(path, index=False)
        table = chi.read_events(path)
        jobs = {
            "pandas.read_csv": lambda: pd.read_csv(path),
            "nca of a table": lambda: chi.nca(table),
            "nca of the file": lambda: chi.nca(path),
        }
        seconds = [
            min(timeit.repeat(job, timer=time.process_time, repeat=5, number=1))
            for job in jobs.values()
        ]
    for name, spent in zip(jobs, seconds, strict=True):
        print(f"{name:16} {spent:7.3f} s {spent / seconds[0]:5.1f}x")
    return int(seconds[-1] > 10 * seconds[0])


if __name__ == "__main__":
    sys.exit(main())
