"""Which parameters the equations need to be positive, and which must stay free."""

import pytest

import chi_pk as chi
from chi_pk.model.signs import positive_parameters

BOLUS = "dot(x) = -CLi / V * x\ny = x / V\nCLi = "
TURNOVER = "dot(x) = -k * x\nC1 = x / V\ndot(y) = "


def model_of(dynamics):
    errors = [chi.GaussianErrorModel() for _ in dynamics.outputs()]
    return chi.ProblemModellingController(dynamics, errors).model


@pytest.mark.parametrize(
    ("equations", "positive"),
    [
        ("dot(y) = -(k10 + k12) * y + k21 * p\ndot(p) = k12 * y - k21 * p", "k10 k12 k21"),
        ("dot(x) = -Vmax * y / (Km * (1 + C / Ki) + y)\ny = x / V", "Vmax Km Ki V"),
        (BOLUS + "CL\nlag(x) = L\nbioavailability(x) = F\nzero_order(x) = D", "CL V L F D"),
        (BOLUS + "CL * (1 + b * (WT - 70)) * exp(c * WT) * (WT / 70)^p * f^SEX", "CL V f"),
        (BOLUS + "CL * WT / (1 + b * WT)", "CL V"),
        (BOLUS + "CL + b * WT", "V"),
        (BOLUS + "CL + d if SEX == 1 else CL", "V"),
        (BOLUS + "exp(log_CL)", "V"),
        ("dot(y) = -k * y - d * (SEX == 1) * y", "k"),
        ("dot(x) = -CL / V * x - dCL * exp(-kd * t) / V * x\ny = x / V", "V"),
        ("dot(x) = -CL * y - b * WT * y - Vmax * y / (Km + y)\ny = x / V", "V Vmax Km"),
        ("dot(y) = -k * y + dk * (1 - exp(-kd * t)) * y", ""),
        (
            "dot(x) = -ka * x - dka * exp(-t) * x - loss * x\n"
            "dot(y) = ka * x + dka * exp(-t) * x - k * y",
            "loss k",
        ),
        ("y = E0 - Emax * C^h / (EC50^h + C^h)", "EC50"),
        ("y = Emax * K * C / (1 + K * C) + a / (1 + b * WT) + c / (WT + d)", "K"),
        (
            TURNOVER + "kin * (1 + s * C1) - kout * y * (1 + Emax * C1 / (EC50 + C1))",
            "k V kout EC50",
        ),
        (TURNOVER + "growth * y - Emax * C1^h / (EC50^h + C1^h) * y", "k V EC50"),
        ("dot(y) = growth * y - kill * C * y - more * C^h * y\ninit(y) = y0", ""),
        ("dot(y) = r * y * (1 - y / K)\ninit(y) = y0\ndoubling = log(2) / r", "K"),
        ("dot(y) = -slope\ninit(y) = baseline", ""),
        ("y = log(a) + sqrt(b) + c^2 + log(d + t)", "a b"),
        ("y = (C^shape - 1) / shape + a / b * (exp(b * t) - 1)", ""),
        ("y = expit((C - C50) / width) + A * exp(-t / tau) + B * exp(-rate * t)", "tau"),
    ],
)
def test_equations_show_what_is_positive(equations, positive):
    covariates = [name for name in ("WT", "SEX", "C") if name in equations.replace("CL", "")]
    model = model_of(chi.EquationModel(equations, ["y"], covariates))
    assert set(positive_parameters(model)) == set(positive.split())


@pytest.mark.parametrize(
    ("text", "names", "positive"),
    [
        ("y ~ normal(a, sqrt(add^2 + (prop * a)^2))", "a add prop", "add prop"),
        ("f = a + b * t\ny ~ normal(f, add + prop * f)", "a b add prop", "add prop"),
        ("y ~ normal(a, s + d * SEX)", "a s d", ""),
        ("f = a * t\ny ~ normal(f, sqrt(s^2 + (p * f)^2 + 2 * r * s * p * f))", "a s p r", "s p"),
        ("y ~ student_t(a, s * exp(b * X) if A == 1 else r, df)", "a s b r df", "s r df"),
        ("y ~ ordinal(b * X, c, c + g, c + g + h)", "b c g h", "g h"),
        ("y ~ negative_binomial(rate * exp(b * X), over)", "rate b over", "rate over"),
        ("dot(H) = base * exp(b * X)\ny ~ event(H)", "base b", "base"),
        ("g ~ mixture(p, 1 - p)\ny ~ normal(a if g == 1 else b, 1)", "p a b", "p"),
        ("e ~ random()\ndot(x) = -(k + e) * x\ny ~ normal(x, 1)", "k", "k"),
    ],
)
def test_distributions_show_what_is_positive(text, names, positive):
    model = chi.Model("".join(f"{name} = parameter()\n" for name in names.split()) + text)
    assert set(positive_parameters(model)) == set(positive.split())


@pytest.mark.parametrize("declared", ["-0.1", "0.1, lower=-1", "0.1, lower=-inf", "upper=0"])
def test_a_declaration_below_zero_overrides(declared):
    model = chi.Model(f"k = parameter({declared})\ndot(x) = -k * x\ny ~ normal(x, 1)")
    assert positive_parameters(model) == positive_parameters(chi.Model(str(model))) == []


def test_a_negative_fixed_factor_says_nothing_of_the_other():
    text = "a = parameter(-1, fixed=True)\nb = parameter()\ndot(x) = -a * b * x\ny ~ normal(x, 1)"
    assert positive_parameters(chi.Model(text)) == []


@pytest.mark.parametrize("name", chi.library.ModelLibrary().list())
def test_the_librarys_sizes_and_rates_are_positive_and_its_effects_free(name):
    model = model_of(chi.library.ModelLibrary().get(name))
    positive = set(positive_parameters(model))
    for parameter in model.dynamics.parameters:
        own = parameter.removeprefix("global.")
        if own in ("growth_rate", "maximum_effect", "imax", "smax", "slope", "kappa"):
            assert parameter not in positive
        elif own.endswith((".size", "_rate", "c50", "_constant", "duration")) or "clearance" in own:
            assert parameter in positive
