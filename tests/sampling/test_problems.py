"""NUTS on one problem that has every part of a population model, against the simulated truth."""

import numpy as np
import pandas as pd
import pytest

import chi_pk as chi

MODEL = "conc = 100 * exp(-CL / V * t) / V * (1 - exp(-ka * t))"
TIMES = np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24])


def simulated(rng):
    rows = []
    for subject in range(24):
        weight, ka = rng.normal(0, 0.5), 1.5
        effects = rng.multivariate_normal([0, 0], 0.09 * np.array([[1, 0.6], [0.6, 1]]))
        clearance, volume = np.exp(np.add([1 + 0.75 * weight, 3.4], effects))
        occasions = (np.arange(len(TIMES)) >= 4).astype(int)
        volumes = volume * np.exp(rng.normal(0, 0.2, 2))[occasions]
        f = 100 * np.exp(-clearance / volumes * TIMES) / volumes * (1 - np.exp(-ka * TIMES))
        y = f * np.exp(rng.normal(0, 0.1, len(TIMES)))
        columns = {"DV": np.maximum(y, 0.4), "CENS": (y < 0.4).astype(int), "OCC": occasions}
        rows.append(pd.DataFrame({"ID": subject, "TIME": TIMES, "WT": weight, **columns}))
    return pd.concat(rows)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::chi_pk.ConvergenceWarning")
def test_correlation_covariate_occasions_censoring_and_bounds_together():
    model = chi.EquationModel(MODEL, ["conc"])
    problem = chi.ProblemModellingController(model, chi.ExponentialErrorModel())
    problem.set_data(simulated(np.random.default_rng(0)))
    population = chi.CovariatePopulationModel(
        chi.MultivariateLogNormalModel(2), chi.LinearCovariateModel(cov_names=["WT"])
    )
    population.set_population_parameters([[0, 0]])
    problem.set_population_model({("CL", "V"): population})
    problem.set_occasions("OCC", "V")
    positive = chi.priors.Normal(0, 1, lower=0)
    known = {
        "Log mean CL": (chi.priors.Normal(0, 2), 1),
        "Log mean V": (chi.priors.Uniform(2, 5), 3.4),
        "Log std. CL": (positive, 0.3),
        "Log std. V": (positive, 0.3),
        "Correlation CL, V": (chi.priors.LKJ(2, 2), 0.6),
        "Log mean CL WT": (chi.priors.Normal(0, 1), 0.75),
        "Pooled ka": (chi.priors.LogNormal(0, 1, upper=5), 1.5),
        "Pooled Sigma log": (positive, 0.1),
        "Log std. V between occasions": (positive, 0.2),
    }
    problem.set_log_prior({name: prior for name, (prior, _) in known.items()})

    table = chi.summary(problem.sample(n_draws=250, seed=1)).loc[list(known)]

    assert table["rhat"].max() < 1.05
    assert (abs(table["mean"] - [value for _, value in known.values()]) < 3 * table["sd"]).all()


def test_warnings_give_names_that_every_call_takes():
    text = """
        tva = parameter(7, lower=0, prior=lognormal(2, 1))
        eta ~ random(0.1)
        y ~ normal(tva * exp(eta), 1)
    """
    problem = chi.ProblemModellingController(chi.Model(text))
    problem.set_data(pd.DataFrame({"ID": [1, 2, 3], "TIME": 1, "DV": [5, 7, 9]}))
    problem.set_log_prior({"Omega eta": chi.priors.Exponential(5)})
    with pytest.warns(chi.ConvergenceWarning, match=r"400 for tva \(\d+\), Omega eta \(") as caught:
        problem.sample(20, 4, seed=1, n_groups=2)
    assert len(caught) == 1
    problem.fix_parameters({"tva": 7, "Omega eta": 0.1})


@pytest.mark.parametrize(
    ("k", "lower", "is_cut", "is_said"),
    [(0, None, True, True), (0.3, None, True, False), (0, 0, False, False), (0, -1, False, False)],
)
def test_a_cut_at_zero_is_recorded_and_said_where_draws_pile_up(k, lower, is_cut, is_said, recwarn):
    model = chi.EquationModel("dot(x) = -k * x\ninit(x) = 1", ["x"])
    problem = chi.ProblemModellingController(model, chi.GaussianErrorModel())
    problem.set_data(pd.DataFrame({"TIME": [1, 2, 3], "DV": np.exp(-k * np.arange(1, 4))}))
    problem.fix_parameters({"Sigma": 0.05})
    problem.set_log_prior({"k": chi.priors.Normal(0.3, 0.3, lower=lower)})
    posterior = problem.sample(seed=1)
    assert (posterior["k"].min() < 0) == (lower == -1)
    for draws in (posterior, problem.sample_prior(10)):
        assert draws.attrs.get("cut_at_zero") == (["k"] if is_cut else None)
    assert any("draws of k pile up at 0" in str(own.message) for own in recwarn) == is_said
