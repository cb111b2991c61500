"""The default sampler beside Stan and nutpie, on the same models and priors.

Times are CPU seconds on one thread, from the model's text to the draws, warm-up included. Each case
runs in a new process with an empty kernel cache. Cold is its first run, compiler included, and the
other columns are medians over the seeds that follow. ESS is the least bulk ESS of a
population-level parameter. A peer's cold time is its compilation plus the sampling that it needs
for the ESS of our cold run. z is the largest gap between the two sides' posterior means, in Monte
Carlo standard errors.

NUTS does not mix between the two modes of two_cpt, and a run that misses one looks fastest, so only
its cold start counts. Its check is that chains which disagree raise a warning.

friberg takes too long for the peers. It runs once, from cold. With --baseline, so does another
version of chi_pk, which may take ten minutes.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import bayes_cases
import harness
import pandas as pd

import chi_pk as chi

# By case, its peers, each with our target for the ratio of ESS a second.
TARGETS: dict[str, dict[str, float | None]] = {
    "theo_pop": {"stan": 3, "nutpie": 4},
    "bolus": {"stan": 2, "nutpie": 2},
    "mm_bolus": {"stan": 2},
    "two_cpt": {"stan": None},
    "pop_mm": {"stan": 8},
    "friberg": {"baseline": 10},
}


def measure(name: str, path: str, n_seeds: int) -> list[dict[str, Any]]:
    runs = []
    for seed in range(1 + n_seeds):
        start = harness.cpu()
        problem = bayes_cases.CASES[name](path)
        with warnings.catch_warnings(record=True, action="always") as caught:
            posterior = problem.sample(seed=seed)
        seconds = harness.cpu() - start
        table = chi.summary(posterior).loc[problem.get_parameter_names()]
        ess = table["ess_bulk"].min(skipna=False)
        costs = {"s": seconds, "ESS": ess, "ESS/s": ess / seconds, "R-hat": table["rhat"].max()}
        costs["warned"] = any(each.category is chi.ConvergenceWarning for each in caught)
        runs.append({**costs, "posterior": table.T.to_dict()})
    return runs


def largest_z(*posteriors: dict[str, Any]) -> float:
    ours, theirs = (pd.DataFrame(posterior).T for posterior in posteriors)
    variance = sum(side["sd"] ** 2 / side["ess_bulk"] for side in (ours, theirs))
    return ((ours["mean"] - theirs["mean"]).abs() / variance**0.5).max(skipna=False)


def compare(name: str, runs: list[dict[str, Any]], peer: dict[str, Any] | None) -> harness.Row:
    cold, warm = runs[0], runs[1:] or runs
    own = pd.DataFrame(warm)[["s", "ESS", "R-hat", "ESS/s"]].median(skipna=False)
    row, faults = {**own, "cold s": cold["s"]}, {"not converged": not own["R-hat"] < 1.05}
    if peer:
        row["cold ratio"] = (peer["compiling"] + cold["ESS"] / peer["rate"]) / cold["s"]
    if name == "two_cpt":
        faults = {"no warning": any(run["R-hat"] > 1.05 and not run["warned"] for run in warm)}
    elif peer:
        row |= {"peer ESS/s": peer["rate"], "ratio": own["ESS/s"] / peer["rate"]}
        row["z"] = max(largest_z(run["posterior"], peer["posterior"]) for run in warm)
        faults["posteriors differ"] = not row["z"] < 4.5
    return row | {"check": harness.check(faults)}


def run_peer(peer: str, name: str, args: Any) -> dict[str, Any]:
    path = bayes_cases.data_file(name)
    if peer == "baseline":
        (run,) = harness.fresh("sampling.measure", name, path, 0, python=args.baseline)
        return {"compiling": 0, "rate": run["ESS/s"], "posterior": run["posterior"]}
    python = getattr(args, f"{peer}_python")
    return harness.fresh(f"{peer}_cases.measure", name, path, args.seeds, python=python)


def rows(args: Any) -> Iterator[harness.Row]:
    saved = harness.Saved(args.saved)
    chosen = args.peers + ["baseline"] * bool(args.baseline)
    for name in args.only:
        n_seeds = 0 if name == "friberg" else args.seeds
        runs = harness.fresh("sampling.measure", name, bayes_cases.data_file(name), n_seeds)
        peers = [peer for peer in TARGETS[name] if peer in chosen]
        for peer in peers or [""]:
            theirs = peer and saved.get(
                f"{peer} {name}, {n_seeds} seeds", run_peer, peer, name, args
            )
            head = {"case": name, "peer": peer, "target": TARGETS[name].get(peer)}
            yield head | compare(name, runs, theirs)


def main() -> bool:
    parser = harness.parser(__doc__, bayes_cases.CASES, "stan-python", "nutpie-python")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--peers", nargs="*", choices=["stan", "nutpie"], default=["stan", "nutpie"]
    )
    parser.add_argument("--baseline", metavar="COMMAND", help="a Python with another chi_pk")
    title = "Effective samples per CPU second, and cold starts (target: 10)"
    return harness.report(title, rows(parser.parse_args()))


if __name__ == "__main__":
    sys.exit(not main())
