"""The default sampler beside Stan, on the same models and priors.

Times are CPU seconds on one thread, from the model's text to the draws, warm-up included. Each row
runs in a new process with an empty kernel cache. Cold is its first run, compiler included, and the
other columns are medians over the seeds that follow. ESS is the least bulk ESS of a
population-level parameter. Stan's cold time is its compilation plus the sampling that it needs for
the ESS of our cold run. z is the largest gap between the two sides' posterior means, in Monte
Carlo standard errors.

Single-subject cases run with the default number of chains and with many. NUTS does not mix between
the two modes of two_cpt, and a run that misses one looks fastest, so only its cold start counts.
Its check is that chains which disagree raise a warning.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import bayes_cases
import harness
import pandas as pd

import chi_pk as chi

TARGETS = {"theo_pop": 3, "pop_mm": 8}  # of ESS a second, with the default settings
MANY_CHAINS_TARGET = 2


def measure(name: str, path: str, n_seeds: int, options: dict[str, int]) -> list[dict[str, Any]]:
    runs = []
    for seed in range(1 + n_seeds):
        start = harness.cpu()
        problem = bayes_cases.CASES[name](path)
        with warnings.catch_warnings(record=True, action="always") as caught:
            posterior = problem.sample(seed=seed, **options)
        seconds = harness.cpu() - start
        table = chi.summary(posterior).loc[problem.get_parameter_names()]
        ess = table["ess_bulk"].min(skipna=False)
        costs = {"s": seconds, "ESS": ess, "ESS/s": ess / seconds, "R-hat": table["rhat"].max()}
        costs["warned"] = any(each.category is chi.ConvergenceWarning for each in caught)
        runs.append({**costs, "chains": posterior.sizes["chain"], "posterior": table.T.to_dict()})
    return runs


def largest_z(*posteriors: dict[str, Any]) -> float:
    ours, theirs = (pd.DataFrame(posterior).T for posterior in posteriors)
    variance = sum(side["sd"] ** 2 / side["ess_bulk"] for side in (ours, theirs))
    return ((ours["mean"] - theirs["mean"]).abs() / variance**0.5).max(skipna=False)


def compare(name: str, n_seeds: int, stan: dict[str, Any], **options: int) -> harness.Row:
    cold, *warm = harness.fresh(
        "sampling.measure", name, bayes_cases.data_file(name), n_seeds, options
    )
    own = pd.DataFrame(warm)[["s", "ESS", "R-hat", "ESS/s"]].median(skipna=False)
    stan_cold = stan["compiling"] + cold["ESS"] / stan["rate"]
    row = {"case": name, "chains": cold["chains"], **own}
    colds = {"cold s": cold["s"], "Stan cold s": stan_cold, "cold ratio": stan_cold / cold["s"]}
    if name == "two_cpt":
        silent = any(run["R-hat"] > 1.05 and not run["warned"] for run in warm)
        return row | colds | {"check": harness.check({"no warning": silent})}
    z = max(largest_z(run["posterior"], stan["posterior"]) for run in warm)
    faults = {"posteriors differ": not z < 4.5, "not converged": not own["R-hat"] < 1.05}
    row |= {"Stan ESS/s": stan["rate"], "ratio": own["ESS/s"] / stan["rate"]}
    row["target"] = MANY_CHAINS_TARGET if options else TARGETS.get(name, float("nan"))
    return row | colds | {"z": z, "check": harness.check(faults)}


def rows(args: Any) -> Iterator[harness.Row]:
    saved = harness.Saved(args.saved)
    for name in args.only:
        stan = saved.get(
            f"Stan {name}, {args.seeds} seeds",
            harness.fresh,
            "stan_cases.measure",
            name,
            bayes_cases.data_file(name),
            args.seeds,
            python=args.stan_python,
        )
        yield compare(name, args.seeds, stan)
        if name in ("bolus", "mm_bolus"):
            yield compare(name, args.seeds, stan, n_chains=args.many_chains)


def main() -> bool:
    parser = harness.parser(__doc__, bayes_cases.CASES, "stan-python")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--many-chains", type=int, default=256, metavar="N")
    title = "Effective samples per CPU second, and cold starts (target: 10)"
    return harness.report(title, rows(parser.parse_args()))


if __name__ == "__main__":
    sys.exit(not main())
