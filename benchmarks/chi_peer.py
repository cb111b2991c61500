"""Everyday work in chi and in chi_pk, by the same code.

Times are CPU seconds on one thread, the compiler's included, in a new process with an empty kernel
cache. Warm calls give the median of five rounds. chi needs a few minutes, because it compiles again
for every subject.

"gap" is the relative difference between the two sides' results, where they are not random. It must
be within chi's solver error. That error reaches some per cent in the gradient of one likelihood,
whose terms nearly cancel, so there ours must match the closed form instead.
"""

import importlib
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import harness

TARGETS = {
    "import to first result": 2,
    "simulate": 10,
    "simulate, sensitivities": 10,
    "likelihood": 10,
    "likelihood, gradient": 10,
    "adaptive MCMC, 3 x 1000": 2,
    "CMA-ES, 200 iterations": 2,
    "hierarchy": 50,
    "hierarchy, gradient": 50,
    "build a population problem": 100,
    "predict 1000 individuals": 10,
}
CHI_ERROR, OWN_ERROR = 5e-3, 1e-6


class Record:
    """The seconds of each piece of work, and the values to compare."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.values: dict[str, list[Any]] = {}
        self.exact: dict[str, list[Any]] = {}

    def once(self, label: str, work: Callable[[], Any]) -> Any:
        result, self.seconds[label] = harness.timed(work)
        return result

    def warm(self, label: str, work: Callable[[], Any], n_calls: int) -> Any:
        def calls() -> None:
            for _ in range(n_calls):
                work()

        result = work()
        self.seconds[label] = statistics.median(harness.timed(calls)[1] for _ in range(5)) / n_calls
        return result

    def compared(self, label: str, work: Callable[[], Any], n_calls: int = 0) -> None:
        """Time the work, warm if it has a number of calls, and keep each part of its result."""
        result = self.warm(label, work, n_calls) if n_calls else self.once(label, work)
        self.values[label] = list(result) if isinstance(result, tuple) else [result]


def measure(module: str, n_subjects: int) -> dict[str, Any]:
    record = Record()

    def first_result() -> Any:
        library = importlib.import_module(f"{module}.library")
        return library.ModelLibrary().one_compartment_pk_model().simulate([10, 2, 1], [0, 0.5, 1])

    record.compared("import to first result", first_result)
    chi = importlib.import_module(module)
    model = chi.library.ModelLibrary().one_compartment_pk_model()
    model.set_administration("central")
    _individual(record, chi, model)
    _population(record, chi, model, n_subjects)
    return vars(record)


def _individual(record: Record, chi: Any, model: Any) -> None:
    """One compartment, a bolus every 0.5 up to time 10, and 40 observations."""
    import numpy as np
    import pints

    times, truth = np.linspace(0, 10, 1000)[::25], np.array([10, 2, 1, 0.2])
    model.set_dosing_regimen(dose=1, period=0.5)
    record.compared("simulate", lambda: model.simulate(truth[:3], times), 100)
    model.enable_sensitivities(True)
    record.compared("simulate, sensitivities", lambda: model.simulate(truth[:3], times), 50)
    model.enable_sensitivities(False)

    def curve(amount: float, volume: float, k: float) -> Any:
        since = times[:, None] - np.arange(0, 10, 0.5)  # Each dose takes 0.01.
        infused = np.exp(-k * np.maximum(since - 0.01, 0)) - np.exp(-k * np.maximum(since, 0))
        return (amount * np.exp(-k * times) + infused.sum(axis=1) / (0.01 * k)) / volume

    def score(x: Any) -> Any:
        return -np.sum(((data - curve(*x[:3])) / x[3]) ** 2 + np.log(2 * np.pi * x[3] ** 2)) / 2

    data = np.random.default_rng(1).normal(curve(*truth[:3]), truth[3])
    gradient = [score(truth + step).imag / 1e-20 for step in 1e-20j * np.eye(4)]
    record.exact["likelihood, gradient"] = [score(truth), gradient]
    record.exact["gradient, then value"] = [score(truth), gradient, score(truth)]
    likelihood = chi.LogLikelihood(model, chi.GaussianErrorModel(), data, times)
    record.compared("likelihood, gradient", lambda: likelihood.evaluateS1(truth), 50)
    record.compared("likelihood", lambda: likelihood(truth), 100)
    record.compared(
        "gradient, then value", lambda: (*likelihood.evaluateS1(truth), likelihood(truth))
    )

    prior = pints.ComposedLogPrior(*[pints.UniformLogPrior(0, 20)] * 4)
    posterior = chi.LogPosterior(likelihood, prior)
    sampler = chi.SamplingController(posterior, seed=1)
    optimiser = chi.OptimisationController(posterior, seed=1)
    for controller, n_runs in ((sampler, 3), (optimiser, 1)):
        controller.set_n_runs(n_runs)
        controller.set_parallel_evaluation(False)
    sampler.set_sampler(pints.HaarioBardenetACMC)
    record.once("adaptive MCMC, 3 x 1000", lambda: sampler.run(n_iterations=1000))
    optimiser.set_optimiser(pints.CMAES)
    record.once("CMA-ES, 200 iterations", lambda: optimiser.run(n_max_iterations=200))


def _population(record: Record, chi: Any, model: Any, n_subjects: int) -> None:
    """One bolus of 10 and 10 observations each. Volume and rate are log-normal."""
    import numpy as np
    import pandas as pd
    import pints

    rng, error = np.random.default_rng(1), chi.GaussianErrorModel()
    model.set_dosing_regimen(dose=10)
    times, theta = np.linspace(0.5, 5, 10), np.array([0, 0.7, -0.5, 0.2, 0.3, 0.2])
    prior = pints.ComposedLogPrior(*[pints.GaussianLogPrior(0, 2)] * 6)
    psi = rng.lognormal(theta[1:3], theta[3:5], (n_subjects, 2))
    data = rng.normal(10 / psi[:, :1] * np.exp(-psi[:, 1:] * times), 0.2)

    def population() -> Any:
        parts = [chi.PooledModel(), chi.LogNormalModel(n_dim=2), chi.PooledModel()]
        return chi.ComposedPopulationModel(parts)

    def hierarchy() -> Any:
        members = [chi.LogLikelihood(model, error, values, times) for values in data]
        likelihood = chi.HierarchicalLogLikelihood(members, population())
        return chi.HierarchicalLogPosterior(likelihood, prior)

    posterior, x = record.once("build a hierarchy", hierarchy), np.append(psi, theta)
    record.compared("hierarchy", lambda: posterior(x), 10)
    record.compared("hierarchy, first gradient", lambda: posterior.evaluateS1(x))
    record.compared("hierarchy, gradient", lambda: posterior.evaluateS1(x), 5)

    ids = range(min(n_subjects, 20))
    frame = pd.DataFrame(
        [
            {"ID": i, "Time": time, "Observable": "c", "Value": value}
            for i in ids
            for time, value in zip(times, data[i], strict=True)
        ]
        + [{"ID": i, "Time": 0, "Dose": 10, "Duration": 0.01} for i in ids]
    )

    def build() -> float:
        problem = chi.ProblemModellingController(model, error)
        problem.set_data(frame)
        problem.set_population_model(population())
        problem.set_log_prior(prior)
        return problem.get_log_posterior()(np.append(psi[ids], theta))

    record.compared("build a population problem", build)
    predictive = chi.PopulationPredictiveModel(chi.PredictiveModel(model, error), population())
    record.warm(
        "predict 1000 individuals", lambda: predictive.sample(theta, times, 1000, seed=1), 1
    )


def largest_gap(ours: list[Any], theirs: list[Any]) -> float:
    import numpy as np

    return np.max([harness.gap(*pair) for pair in zip(ours, theirs, strict=True)])


def rows(own: dict[str, Any], peer: dict[str, Any]) -> Iterator[harness.Row]:
    for label, seconds in own["seconds"].items():
        row = {"work": label, "ms": 1e3 * seconds, "chi ms": 1e3 * peer["seconds"][label]}
        row |= {"ratio": row["chi ms"] / row["ms"], "target": TARGETS.get(label)}
        faults = {}
        if values := own["values"].get(label):
            row["gap"] = largest_gap(values, peer["values"][label])
            if exact := own["exact"].get(label):
                faults["not the closed form"] = not largest_gap(values, exact) < OWN_ERROR
            else:
                faults["results differ"] = not row["gap"] < CHI_ERROR
        yield row | {"check": harness.check(faults)}


def main() -> bool:
    parser = harness.parser(__doc__, peer="chi-python")
    parser.add_argument("--subjects", type=int, default=100, help="in the hierarchy")
    args = parser.parse_args()
    job, n = "chi_peer.measure", args.subjects
    peer = harness.Saved(args.saved).get(
        f"chi, {n} subjects", harness.fresh, job, "chi", n, python=args.chi_python
    )
    own = harness.fresh(job, "chi_pk", n)
    return harness.report(f"Beside chi, with {n} subjects in the hierarchy", rows(own, peer))


if __name__ == "__main__":
    sys.exit(not main())
