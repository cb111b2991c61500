"""Every public feature on a tiny and a large study, ranked by the time spent outside the kernel.

The study has two compartments, repeated oral doses, a weight effect, combined error and samples
at random times. No other benchmark uses it. Times are CPU seconds on one thread. "first s" is the
first call on the tiny study, with whatever it imports and compiles. "tiny s" and "large s" are
later calls, and "kernel" is the share of each that the compiled model took. A command runs inside
the process, so Python's start is left out.

Features that repeat a fit or run chains take a tenth of the large study, and are marked with "*".
The check says only that a feature ran: the tests and the other benchmarks compare results.
"""

import contextlib
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd

import chi_pk as chi

TINY = 10
EQUATIONS = """
dot(gut) = -ka * gut
dot(central) = ka * gut - (CL * (WT / 70)^0.75 + Q) * conc + Q * tissue / Vt
dot(tissue) = Q * conc - Q * tissue / Vt
conc = central / V
"""
RANDOM = ("ka", "CL", "V")
OMEGA = dict.fromkeys(RANDOM, 0.09)
FIXED = {"Q": 6.0, "Vt": 60.0}
TYPICAL = {"ka": 1.2, "CL": 5.0, "V": 40.0, "Sigma base": 0.05, "Sigma rel.": 0.12}
RUN_FILE = f'''
model = {{ equations = """{EQUATIONS}""", outputs = ["conc"], covariates = ["WT"] }}
data = {{ file = "study.csv" }}
error = [{{ model = "combined" }}]
population = [{{ parameters = {list(RANDOM)} }}]
fixed = {{ Q = {FIXED["Q"]}, Vt = {FIXED["Vt"]} }}
fit = {{ method = "focei" }}
'''
FIGURES = "data predictions residuals qq subjects etas covariates convergence diagram"
FORMULAS = {"k": "CL / V", "half_life": "log(2) / k"}
TWICE_DAILY = chi.Regimen().dose(200, interval=12, steady_state=1)
TIMES = np.linspace(0.5, 48, 24)

Features = Iterator[tuple[str, Callable[[], Any]]]


def model() -> Any:
    return chi.EquationModel(EQUATIONS, ["conc"], ["WT"])


def problem_on(events: Any) -> Any:
    problem = chi.ProblemModellingController(model(), chi.CombinedGaussianErrorModel())
    problem.set_data(events)
    problem.fix_parameters(FIXED)
    problem.set_population_model({RANDOM: chi.LogNormalModel(n_dim=3)})
    return problem


def with_priors(problem: Any) -> Any:
    priors = {f"Log mean {name}": chi.priors.Normal(np.log(TYPICAL[name]), 1) for name in RANDOM}
    sizes = tuple(name for name in problem.get_parameter_names() if name not in priors)
    problem.set_log_prior(priors | {sizes: chi.priors.Normal(0, 0.5, lower=0)})
    return problem


def study(n: int) -> pd.DataFrame:
    """Three doses and eight samples for each of n subjects."""
    rng = np.random.default_rng(n)
    ends = np.array([0.2, 1, 2, 5, 11.9, 24.2, 28, 36, 48])
    times = np.column_stack(
        [np.tile([0, 12, 24], (n, 1)), rng.uniform(ends[:-1], ends[1:], (n, 8))]
    )
    table = pd.DataFrame({"ID": np.repeat(np.arange(1, n + 1), 11), "TIME": times.ravel().round(2)})
    table["EVID"] = np.tile(np.arange(11) < 3, n).astype(int)
    table["AMT"], table["DV"] = 200.0 * table["EVID"], 1.0
    table["WT"] = np.repeat(rng.lognormal(4.25, 0.2, n).round(1), 11)
    table["AGE"] = np.repeat(rng.integers(20, 80, n), 11)
    table = table.sort_values(["ID", "TIME"], kind="stable", ignore_index=True)
    drawn = problem_on(table).simulate(TYPICAL, OMEGA, seed=1)
    table.loc[table["EVID"] == 0, "DV"] = drawn["DV"].to_numpy().round(4)
    return table


def data(n: int, folder: Path) -> Features:
    table, compiled = study(n), model()
    table.to_csv(folder / "study.csv", index=False)
    yield "read_events(file)", lambda: chi.read_events(folder / "study.csv")
    yield "read_events(frame)", lambda: chi.read_events(table, query="WT > 40")
    yield "EventTable.to_frame", chi.read_events(table).to_frame
    regimen = chi.Regimen().dose(200, interval=12, n_doses=3).sample(TIMES)
    subjects = table.groupby("ID", as_index=False)["WT"].first()
    yield "Regimen.for_subjects", lambda: regimen.for_subjects(subjects)
    yield "EquationModel", model
    yield "to_sbml", lambda: compiled.to_sbml(folder / "model.xml")
    yield "SBMLModel", lambda: chi.SBMLModel(str(folder / "model.xml"))
    yield "ModelLibrary.search", lambda: chi.library.ModelLibrary().search("2 compartment oral")
    values = {name: (TYPICAL | FIXED)[name] for name in compiled.parameters()}
    yield "model.predict", lambda: compiled.predict(values, table)
    rows, one = np.tile(list(values.values()), (n, 1)), table[table["ID"] == 1]
    yield "model.simulate_batch", lambda: compiled.simulate_batch(rows, one)
    yield "problem setup", lambda: problem_on(table)
    problem = problem_on(table)
    yield "problem.simulate", lambda: problem.simulate(TYPICAL, OMEGA, n=100, seed=1)
    yield "problem.get_dosing_regimens", problem.get_dosing_regimens
    yield "nca", lambda: chi.nca(table, dose="each")
    yield "nca_summary", partial(chi.nca_summary, chi.nca(table, dose="each"))


def fits(n: int, folder: Path) -> Features:
    problem, few = problem_on(study(n)), problem_on(study(max(n // 10, TINY)))
    for method in ("naive_pooled", "two_stage", "fo", "foce", "focei", "laplace", "saem"):
        yield f"fit({method})", partial(problem.fit, method, seed=1)
    for method in ("agq", "vem"):
        yield f"fit({method}) *", partial(few.fit, method, seed=1)
    fit = few.fit("focei")
    yield "Fit.infer(sir) *", lambda: fit.infer("sir", n=200, seed=1)
    yield "Fit.profile *", lambda: fit.profile(["CL"])
    yield "Fit.bootstrap *", lambda: fit.bootstrap(5, seed=1, checkpoint=False)
    yield "Fit.multistart *", lambda: fit.multistart(5, seed=1, checkpoint=False)
    effects = {"V": {"WT": "power", "AGE": "linear"}}
    yield "Fit.search_covariates *", lambda: fit.search_covariates(effects, checkpoint=False)
    yield (
        "problem.simulate_and_fit *",
        lambda: few.simulate_and_fit("focei", TYPICAL, OMEGA, n=5, seed=1, checkpoint=False),
    )


def results(n: int, folder: Path) -> Features:
    table = study(n)
    fit = problem_on(table).fit("focei")
    yield "Fit.save", lambda: fit.save(folder / "fit.nc")
    yield "load(fit)", lambda: chi.load(folder / "fit.nc")
    yield "Fit.infer", fit.infer
    yield "str(fit)", lambda: str(fit)
    yield "compare", lambda: chi.compare([fit, fit])
    yield "Fit.inspect", fit.inspect
    yield "Fit.predict(new)", lambda: fit.predict(table.assign(ID=table["ID"] + n))
    yield "Fit.predict(grid)", lambda: fit.predict(grid=100)
    yield "Fit.simulate", lambda: fit.simulate(100, seed=1, uncertainty=True)
    yield "Fit.vpc", lambda: fit.vpc(seed=1, prediction_corrected=True).figure
    yield "Fit.covariate_effects", fit.covariate_effects
    yield "Fit.table", lambda: fit.table(["CL", "tissue", "IPRED", "CWRES", "WT"])
    yield "Fit.parameter_table", fit.parameter_table
    yield "Fit.derive", lambda: fit.derive(FORMULAS)
    yield "Fit.epsilon_shrinkage", lambda: (fit.epsilon_shrinkage, fit.eta_bar)
    yield "Fit.exposure", lambda: fit.exposure(TWICE_DAILY)
    yield "Fit.exposure_summary", lambda: fit.exposure_summary(TWICE_DAILY, by={"WT": [70]}, n=50)
    yield "Fit.covariate_effects(regimen)", lambda: fit.covariate_effects(regimen=TWICE_DAILY)
    yield "problem.generate(fit)", lambda: fit.problem.generate(fit, seed=1)
    yield "problem.exposure(fit)", lambda: fit.problem.exposure(fit, seed=1)
    records = fit.table(["CL", "IPRED", "WT"])
    for ending in ("csv", "xlsx", "tex"):
        yield (
            f"write_table({ending})",
            partial(chi.write_table, records, folder / f"table.{ending}"),
        )
    for kind in FIGURES.split():
        yield f"Fit.plot({kind})", partial(fit.plot, kind)
    yield "Fit.report", lambda: fit.report(folder / "fit.html")
    yield "compare_report", lambda: chi.compare_report([fit, fit], folder / "both.html")


def posteriors(n: int, folder: Path) -> Features:
    problem = with_priors(problem_on(study(max(n // 10, TINY))))
    yield "sample(nuts) *", lambda: problem.sample(125, seed=1)
    yield "sample(advi) *", lambda: problem.sample(100, 4, "advi", seed=1)
    yield "sample(laplace) *", lambda: problem.sample(100, 4, "laplace", seed=1)
    draws = problem.sample(125, seed=1)
    yield "problem.sample_prior *", lambda: problem.sample_prior(seed=1)
    yield "summary *", lambda: chi.summary(draws)
    yield "save(posterior) *", lambda: chi.save(draws, folder / "draws.nc")
    yield "load(posterior) *", lambda: chi.problem_of(chi.load(folder / "draws.nc"))
    yield "problem.generate *", lambda: problem.generate(draws, seed=1)
    yield "problem.loo *", lambda: problem.loo(draws)
    yield "problem.exposure *", lambda: problem.exposure(draws, above=2)
    yield "problem.parameter_table *", lambda: problem.parameter_table(draws)
    yield "problem.derive *", lambda: problem.derive(draws, FORMULAS)
    yield "problem.table *", lambda: problem.table(draws, ["CL", "IPRED"])
    yield "problem.exposure_summary *", lambda: problem.exposure_summary(draws, TWICE_DAILY, n=50)
    regimens = [chi.Regimen().dose(amount, interval=12, n_doses=6) for amount in (100, 200, 400)]
    yield (
        "problem.attainment *",
        lambda: problem.attainment(draws, regimens, (1, 8), covariates={"WT": 70}, seed=1),
    )
    for name in ("trace", "rank", "marginal", "pair", "individual"):
        yield f"plots.{name}_figure *", partial(getattr(chi.plots, f"{name}_figure"), draws)
    generated = problem.generate(draws, seed=1)
    for name in ("ribbon", "predictive"):
        yield f"plots.{name}_figure *", partial(getattr(chi.plots, f"{name}_figure"), generated)
    yield "problem.report *", lambda: problem.report(draws, folder / "draws.html")


def classes(n: int, folder: Path) -> Features:
    """The classes that take data in the long format, and parameters as vectors."""
    mechanistic = chi.library.ModelLibrary().one_compartment_pk_model()
    mechanistic.set_administration("central", direct=False)
    mechanistic.set_dosing_regimen(200, period=12, num=3)
    error = chi.LogNormalErrorModel()
    single = chi.PredictiveModel(mechanistic, error)
    starts = {name: 0 for name in single.get_parameter_names() if name.endswith("amount")}
    single.fix_parameters(starts)
    spread = chi.ComposedPopulationModel([chi.LogNormalModel(n_dim=3), chi.PooledModel()])
    population = chi.PopulationPredictiveModel(single, spread)
    theta = [3.7, 0.2, -2, 0.3, 0.3, 0.3, 0.1]
    draw = partial(population.sample, theta, TIMES, n, seed=1, include_regimen=True)
    yield "PopulationPredictiveModel.sample", draw
    long = draw()
    prior = chi.priors.compose(
        names := population.get_parameter_names(),
        {name: chi.priors.Normal(value, 0.01) for name, value in zip(names, theta, strict=True)},
    )
    yield (
        "PriorPredictiveModel.sample",
        lambda: chi.PriorPredictiveModel(population, prior).sample(TIMES, n, seed=1),
    )
    problem = chi.ProblemModellingController(mechanistic, error)
    problem.fix_parameters(starts)
    yield "problem.set_data(long)", lambda: problem.set_data(long)
    problem.set_population_model(spread)
    problem.set_log_prior(prior)
    yield "problem.get_log_posterior", problem.get_log_posterior
    posterior = problem.get_log_posterior()
    yield "sample_initial_parameters", lambda: posterior.sample_initial_parameters(10, seed=1)
    point = posterior.sample_initial_parameters(seed=1)[0]
    yield "evaluateS1 x100", lambda: [posterior.evaluateS1(point) for _ in range(100)]
    for name in ("PDTimeSeriesPlot", "PKTimeSeriesPlot"):
        yield f"plots.{name}", lambda name=name: getattr(chi.plots, name)().add_data(long)
    for name in ("PDPredictivePlot", "PKPredictivePlot"):
        yield f"plots.{name}", lambda name=name: getattr(chi.plots, name)().add_prediction(long)
    yield "plots.ResidualPlot", lambda: chi.plots.ResidualPlot(long).add_data(long)


def commands(n: int, folder: Path) -> Features:
    from importlib.metadata import entry_points

    main = entry_points(group="console_scripts")["chi-pk"].load()

    def command(line: str) -> None:
        try:
            with contextlib.chdir(folder):
                main(line.split())
        except SystemExit as end:
            if end.code:
                raise RuntimeError(f"Exit status {end.code}") from end

    study(n).to_csv(folder / "study.csv", index=False)
    (folder / "study.toml").write_text(RUN_FILE)
    lines = ["run study.toml", *(f"{name} study-results" for name in ("view", "simulate", "vpc"))]
    for line in [*lines, "nca study.csv --dose each", "library list", "new example"]:
        yield f"chi-pk {line.split()[0]}", partial(command, line)
    yield "chi-pk compare", partial(command, "compare study-results study.toml")
    tables = ["records -c IPRED,CWRES", "parameters", "derived -f k=CL/V", "exposure"]
    for line in tables:
        yield f"chi-pk table {line.split()[0]}", partial(command, f"table {line} study-results")


GROUPS = {group.__name__: group for group in (data, fits, results, posteriors, classes, commands)}


def measure(group: str, n_large: int) -> list[harness.Row]:
    from chi_pk.kernel.threads import Pace

    in_kernel, run_rows = [], Pace.run

    def counted(*arguments: Any) -> int:
        result, seconds = harness.timed(partial(run_rows, *arguments), time.process_time)
        in_kernel.append(seconds)
        return result

    Pace.run = counted
    warnings.simplefilter("ignore")
    rows: dict[str, harness.Row] = {}
    for size, n in (("first", TINY), ("tiny", TINY), ("large", n_large)):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            for name, work in GROUPS[group](n, Path(folder)):
                row = rows.setdefault(name, {"feature": name, "check": harness.OK})
                in_kernel.clear()
                try:
                    row[f"{size} s"] = harness.timed(work)[1]
                except Exception as error:
                    row["check"] = f"{size}: {error!r:.100}"
                    continue
                if size != "first":
                    row[f"{size} kernel %"] = round(100 * sum(in_kernel) / row[f"{size} s"])
    return list(rows.values())


def outside_kernel(row: harness.Row) -> float:
    return row.get("large s", np.inf) * (1 - row.get("large kernel %", 0) / 100)


def main() -> bool:
    parser = harness.parser(__doc__, GROUPS)
    parser.add_argument("--subjects", type=int, default=1000, help="in the large study")
    args = parser.parse_args()
    rows = [
        row for name in args.only for row in harness.fresh("features.measure", name, args.subjects)
    ]
    title = f"Features on {TINY} and {args.subjects:,} subjects"
    return harness.report(title, sorted(rows, key=outside_kernel, reverse=True))


if __name__ == "__main__":
    sys.exit(not main())
