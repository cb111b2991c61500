"""Simulation-based calibration (Talts and others, 2018) of the samplers.

Each replicate draws parameters from the prior and data from them, by closed forms that share no
code with chi_pk, and ranks the true values among 63 thinned draws from the posterior. If the
sampler is right, every rank is equally likely. χ² compares the counts in 8 bins of ranks with equal
ones, on 7 degrees of freedom. A row fails if p is below 0.01 over the number of its model's rows.
No replicate is dropped. The runs are too short to pass the usual checks, so their warnings are off.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import harness
import numpy as np
import pandas as pd
from scipy import stats
from tqdm import trange

import chi_pk as chi

N_RANKS, N_BINS = 64, 8
DOSE, TIMES = 100.0, np.array([0.5, 1, 2, 4, 8, 12])
N_SUBJECTS = 10
MODEL = "dot(central) = -CL / V * central\nconc = central / V"

Replicate = tuple[Any, dict[str, float]]  # the problem, and the true values


def problem_for(clearance: Any, volume: Any, sigma: float, rng: np.random.Generator) -> Any:
    rows = []
    for subject, (cl, v) in enumerate(zip(clearance, volume, strict=True), start=1):
        values = DOSE / v * np.exp(-cl / v * TIMES + sigma * rng.standard_normal(len(TIMES)))
        rows += [(subject, 0.0, DOSE, np.nan, 1)]
        rows += [(subject, time, 0.0, value, 0) for time, value in zip(TIMES, values, strict=True)]
    model = chi.EquationModel(MODEL, ["conc"])
    problem = chi.ProblemModellingController(model, chi.ExponentialErrorModel())
    problem.set_data(pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", "EVID"]))
    return problem


def individual(rng: np.random.Generator) -> Replicate:
    cl, v, sigma = rng.lognormal(1, 0.5), rng.uniform(10, 40), abs(rng.normal(0, 0.3))
    problem = problem_for([cl], [v], sigma, rng)
    problem.set_log_prior(
        {
            "CL": chi.priors.LogNormal(1, 0.5),
            "V": chi.priors.Uniform(10, 40),
            "Sigma log": chi.priors.Normal(0, 0.3, lower=0),
        }
    )
    return problem, {"CL": cl, "V": v, "Sigma log": sigma}


def hierarchical(rng: np.random.Generator) -> Replicate:
    means, sds = rng.normal([1, 3], 0.5), np.abs(rng.normal(0, 0.4, 2))
    # In two dimensions LKJ(2) is a stretched Beta(2, 2).
    correlation, sigma = 2 * rng.beta(2, 2) - 1, rng.lognormal(-2, 0.3)
    covariance = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    cl, v = np.exp(rng.multivariate_normal(means, covariance, N_SUBJECTS)).T
    problem = problem_for(cl, v, sigma, rng)
    problem.set_population_model({("CL", "V"): chi.MultivariateLogNormalModel(2)})
    known = {
        "Log mean CL": (chi.priors.Normal(1, 0.5), means[0]),
        "Log mean V": (chi.priors.Normal(3, 0.5), means[1]),
        "Log std. CL": (chi.priors.Normal(0, 0.4, lower=0), sds[0]),
        "Log std. V": (chi.priors.Normal(0, 0.4, lower=0), sds[1]),
        "Correlation CL, V": (chi.priors.LKJ(2, 2), correlation),
        "Pooled Sigma log": (chi.priors.LogNormal(-2, 0.3), sigma),
    }
    problem.set_log_prior({name: prior for name, (prior, _) in known.items()})
    return problem, {name: value for name, (_, value) in known.items()} | {"CL": cl[0], "V": v[0]}


CASES = {case.__name__: case for case in (individual, hierarchical)}


def rows(args: Any) -> Iterator[harness.Row]:
    for name in args.only:
        rng, ranks = np.random.default_rng(args.seed), []
        for _ in trange(args.replicates, desc=name, leave=False, disable=None):
            problem, truth = CASES[name](rng)
            with warnings.catch_warnings(action="ignore", category=chi.ConvergenceWarning):
                posterior = problem.sample(args.draws, 16, args.method, rng)
            first = posterior.isel(individual=0, missing_dims="ignore")
            thinned = np.linspace(0, 16 * args.draws - 1, N_RANKS - 1).astype(int)
            ranks.append([np.sum(first[key].values.flat[thinned] < truth[key]) for key in truth])
        for key, own in zip(truth, np.transpose(ranks), strict=True):
            counts = np.bincount(own * N_BINS // N_RANKS, minlength=N_BINS)
            statistic, p = stats.chisquare(counts)
            yield {
                "model": name,
                "parameter": key,
                "counts": " ".join(map(str, counts)),
                "χ²": statistic,
                "p": p,
                "check": harness.check({"not uniform": p < 0.01 / len(truth)}),
            }


def main() -> bool:
    parser = harness.parser(__doc__, CASES)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--draws", type=int, default=40, help="for each of 16 chains")
    parser.add_argument("--method", default="nuts")
    parser.add_argument("--seed", type=int, default=0)
    return harness.report("Ranks of the true values among the draws", rows(parser.parse_args()))


if __name__ == "__main__":
    sys.exit(not main())
