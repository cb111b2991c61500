"""Generated functions and their derivatives, against NumPy and finite differences."""

import numpy as np
import pandas as pd
import pytest
from kernel_helpers import assert_sensitivities, build, dose, samples, table
from numpy.testing import assert_allclose
from scipy.special import expit

import chi_pk as chi

FORMULAS = {
    "exp(u)": np.exp,
    "log(u)": np.log,
    "tanh(u)": np.tanh,
    "expit(u)": expit,
    "u^0.37": lambda u: u**0.37,
    "1.7^u": lambda u: 1.7**u,
    "u^-3": lambda u: 1 / u**3,
    "u^(3 + 0.5 * (t > 1))": lambda u: u**3,
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_vector_functions_agree_with_numpy_over_the_whole_range(formula):
    names = {text: f"y{i}" for i, text in enumerate(FORMULAS)}
    lines = ["u = U + t", *(f"{name} = {text}" for text, name in names.items())]
    model = build("\n".join(lines), [names[formula]], covariates=["U"])
    sizes = np.concatenate([np.geomspace(1e-100, 1e100, 400), np.linspace(0.01, 760, 2000)])
    with np.errstate(all="ignore"):
        u = np.concatenate([sizes, -sizes, [0]])
        u = u[~np.isnan(FORMULAS[formula](u))]
        expected = FORMULAS[formula](u)
    result = model.predict({}, pd.DataFrame({"ID": range(len(u)), "TIME": 0, "U": u}))
    assert_allclose(result[names[formula]], expected, rtol=2e-13, atol=1e-300)


def test_every_function_has_the_right_derivative():
    formula = (
        "exp(a * t) + log(b + t) * log10(a + t) + sqrt(a + t) / (b + t) + abs(t - 3 * a)"
        "+ sin(a * t) * cos(b * t) + tanh(b * t) + expit(a - t) + min(a * t, b, 2) + max(a, b * t)"
        "+ (a + t)^b + b^t + floor(t + a) * b + ceil(t * b) + (a^2 if t < 1 else -b)"
    )
    model = build(f"y = {formula}", ["y"])
    assert_sensitivities(model, [0.37, 1.21], table(*samples(0.1, 0.8, 1.7, 4)), 1e-7)


@pytest.mark.parametrize("effect", ["x^n / (half^n + x^n)", "1 / (1 + (half / x)^n)"])
@pytest.mark.parametrize("n", [0.6, 1, 2.5])
def test_a_hill_term_has_derivatives_where_there_is_no_drug(effect, n):
    model = build(f"dot(x) = -k * x\ny = {effect}", ["y"])
    values = [{"k": 0.3, "n": n, "half": 2}[name] for name in model.parameters()]
    assert_sensitivities(model, values, table(*samples(0, 1), dose(1, 9), *samples(2, 8)))


def test_an_undefined_output_is_a_failure_even_through_min():
    with pytest.raises(chi.SimulationError, match=r"time 3.*undefined"):
        build("y = min(sqrt(a - t), 5)", ["y"]).simulate([2], [1, 3])
