"""Each model against a closed form, or SciPy on its published equations."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, optimize, special, stats

import chi_pk as chi

LIBRARY = chi.library.ModelLibrary()
TIMES = np.array([0.25, 1, 3, 8, 24])
DOSE = 100


def run(name, times=TIMES, **dose):
    """A model's outputs after one dose, and its parameters: near the defaults, but all distinct."""
    model = LIBRARY.get(name)
    scatter = np.random.default_rng(0).uniform(0.8, 1.1, model.n_parameters())
    values = dict(zip(model.parameters(), model.default_parameters() * scatter, strict=True))
    short = {key.removeprefix("global.").removesuffix(".size"): v for key, v in values.items()}
    if model.supports_dosing():
        doses = [{"ID": 1, "TIME": 0, "EVID": 1, "AMT": DOSE, **dose}]
        events = pd.DataFrame(doses + [{"ID": 1, "TIME": time, "EVID": 0} for time in times])
        outputs = model.predict(values, events)[model.outputs()].to_numpy().T
    else:
        outputs = model.simulate(list(values.values()), times)
    return outputs, SimpleNamespace(**short)


def solve(derivative, start, times=TIMES):
    options = {"method": "LSODA", "t_eval": times, "rtol": 1e-11, "atol": 1e-13}
    return integrate.solve_ivp(derivative, (0, times[-1]), start, **options).y


def check(outputs, *expected):
    assert_allclose(outputs, expected, rtol=2e-6)


def bolus_response(p, size):
    """The central concentration after a unit bolus, as a sum of exponentials."""
    suffixes = {"one": [], "two": [""], "three": ["_1", "_2"]}[size]
    volumes = np.array([p.central, *(getattr(p, f"peripheral{s}") for s in suffixes)])
    flows = np.array([getattr(p, f"distribution_clearance{s}") for s in suffixes])
    matrix = np.diag([p.clearance + flows.sum(), *flows])
    matrix[0, 1:] = matrix[1:, 0] = -flows
    rates, modes = linalg.eigh(matrix, np.diag(volumes))
    return lambda t: modes[0] ** 2 @ np.exp(-rates * t)


def input_density(p, route):
    if route == "zero_order":
        return lambda t: 1 / p.absorption_duration
    ka = p.absorption_rate
    if route == "first_order":
        return lambda t: ka * np.exp(-ka * t)
    ktr = 4 / p.mean_transit_time  # A gamma delay, convolved with first-order absorption.
    return lambda t: (
        ka * np.exp(-ka * t) * (ktr / (ktr - ka)) ** 4 * special.gammainc(4, (ktr - ka) * t)
    )


@pytest.mark.parametrize("route", ["iv", "first_order", "zero_order", "transit"])
@pytest.mark.parametrize("size", ["one", "two", "three"])
def test_linear_models_convolve_input_with_disposition(size, route):
    outputs, p = run(f"{size}_compartment_{route}")
    response = bolus_response(p, size)

    def absorbed(t):
        end, density = min(t, getattr(p, "absorption_duration", t)), input_density(p, route)
        return integrate.quad(lambda s: density(s) * response(t - s), 0, end, epsabs=0)[0]

    check(outputs, [DOSE * (response(t) if route == "iv" else absorbed(t)) for t in TIMES])


def test_michaelis_menten_bolus_follows_lamberts_function():
    outputs, p = run("michaelis_menten_iv")
    km, start = p.michaelis_constant, DOSE / p.central
    argument = start / km * np.exp((start - p.maximum_rate / p.central * TIMES) / km)
    check(outputs, km * special.lambertw(argument).real)


def test_michaelis_menten_with_absorption():
    outputs, p = run("michaelis_menten_first_order")

    def slope(t, c):
        absorbed = DOSE * p.absorption_rate * np.exp(-p.absorption_rate * t)
        return (absorbed - p.maximum_rate * c / (p.michaelis_constant + c)) / p.central

    check(outputs, *solve(slope, [0]))


def test_the_metabolite_follows_batemans_function():
    outputs, p = run("parent_metabolite")
    k, km = p.clearance / p.central, p.metabolite_clearance / p.metabolite_space
    bateman = k / (km - k) * (np.exp(-k * TIMES) - np.exp(-km * TIMES))
    metabolite = DOSE * p.fraction_metabolised / p.metabolite_space * bateman
    check(outputs, DOSE / p.central * np.exp(-k * TIMES), metabolite)


def test_full_tmdd():
    outputs, p = run("tmdd_full")
    kel, kpt = p.clearance / p.central, p.distribution_clearance / p.central
    ktp = p.distribution_clearance / p.peripheral

    def slope(t, y):
        c, tissue, r, rc = y
        binding = p.association_rate * c * r - p.dissociation_rate * rc
        return [
            -(kel + kpt) * c + ktp * tissue / p.central - binding,
            kpt * c * p.central - ktp * tissue,
            p.degradation_rate * (p.target_baseline - r) - binding,
            binding - p.internalisation_rate * rc,
        ]

    check(outputs, solve(slope, [DOSE / p.central, 0, p.target_baseline, 0])[0])


def test_quasi_steady_state_tmdd():
    outputs, p = run("tmdd_qss")
    kss, kint, kdeg = p.steady_state_constant, p.internalisation_rate, p.degradation_rate

    def free(total, target):
        return optimize.brentq(lambda c: c + target * c / (kss + c) - total, 0, total, xtol=1e-15)

    def slope(t, y):
        total, tissue, target = y
        c = free(total, target)
        exchange = p.distribution_clearance * (c - tissue)
        return [
            -(p.clearance * c + exchange) / p.central - kint * (total - c),
            exchange / p.peripheral,
            kdeg * (p.target_baseline - target) - (kint - kdeg) * (total - c),
        ]

    total, _, target = solve(slope, [DOSE / p.central, 0, p.target_baseline])
    check(outputs, list(map(free, total, target)))


def test_minimal_pbpk_is_a_three_compartment_model():
    outputs, p = run("minimal_pbpk")
    for i in "12":
        values = vars(p)
        values[f"peripheral_{i}"] = values[f"tissue_{i}"] * values[f"partition_coefficient_{i}"]
        values[f"distribution_clearance_{i}"] = values[f"flow_fraction_{i}"] * p.cardiac_output
    check(outputs, [DOSE * bolus_response(p, "three")(t) for t in TIMES])


def test_the_effect_site_approaches_the_concentration():
    outputs, p = run("effect_compartment")
    check(outputs, p.drug_concentration * stats.expon.cdf(p.equilibration_rate * TIMES))


@pytest.mark.parametrize("name", ["emax", "hill"])
def test_direct_effects_are_logistic_in_log_concentration(name):
    outputs, p = run(name, [1])
    logit = getattr(p, "hill_coefficient", 1) * np.log(p.drug_concentration / p.ec50)
    check(outputs, [p.baseline + p.maximum_effect * special.expit(logit)])


@pytest.mark.parametrize("target", ["production", "loss"])
@pytest.mark.parametrize("action", ["inhibited", "stimulated"])
def test_indirect_responses_relax_to_a_new_level(action, target):
    outputs, p = run(f"indirect_response_{action}_{target}")
    top, half = (-p.imax, p.ic50) if action == "inhibited" else (p.smax, p.sc50)
    factor = 1 + top / (1 + half / p.drug_concentration)
    kin = p.baseline * p.loss_rate * (factor if target == "production" else 1)
    kout = p.loss_rate * (factor if target == "loss" else 1)
    check(outputs, kin / kout + (p.baseline - kin / kout) * np.exp(-kout * TIMES))


@pytest.mark.parametrize("form", ["", "_reparametrised"])
def test_koch(form):
    outputs, p = run(f"tumour_growth_inhibition_model_koch{form}")
    rate = vars(p)["lambda"] if form else 2 * p.lambda_0
    linear = rate * p.critical_volume if form else p.lambda_1
    kill = p.kappa * p.drug_concentration
    volume = solve(lambda t, v: 1 / (1 / (rate * v) + 1 / linear) - kill * v, [p.tumour_volume])
    check(outputs, *volume)


def test_erlotinib():
    outputs, p = run("erlotinib_tumour_growth_inhibition_model", times := TIMES[:3], AMT=2)

    def slope(t, v):
        kill = p.kappa * 2 / p.central * np.exp(-p.elimination_rate * t)
        return v * (vars(p)["lambda"] / (1 + v / p.critical_volume) - kill)

    check(outputs, 2 * np.exp(-p.elimination_rate * times), *solve(slope, [p.tumour_volume], times))


def test_simeoni_through_the_switch_to_linear_growth():
    model = LIBRARY.get("tumour_growth_simeoni")
    k1, c, w0, lambda_0, lambda_1, k2 = values = [0.9, 0.1, 0.05, 0.3, 0.8, 0.6]

    def slope(t, x):
        growth = lambda_0 * x[0] / (1 + (lambda_0 / lambda_1 * x.sum()) ** 20) ** (1 / 20)
        return -np.diff([growth, k2 * c * x[0], *(k1 * x[1:])])

    check(model.simulate(values, TIMES), solve(slope, [w0, 0, 0, 0]).sum(axis=0))


def test_claret():
    outputs, p = run("tumour_growth_claret", times := 10 * TIMES)
    exposure = p.drug_concentration * -np.expm1(-p.resistance_rate * times) / p.resistance_rate
    check(outputs, p.initial_size * np.exp(p.growth_rate * times - p.potency * exposure))


def test_friberg():
    outputs, p = run("myelosuppression_friberg", times := 20 * TIMES)

    def slope(t, x):
        feedback = (p.baseline / x[-1]) ** p.feedback_exponent
        born = x[0] * (1 - p.slope * p.drug_concentration) * feedback
        return -np.diff([born, *x]) * 4 / p.maturation_time

    check(outputs, solve(slope, [p.baseline] * 5, times)[-1])


def test_chis_methods_set_no_route_and_lookup_by_name_does():
    model = LIBRARY.one_compartment_pk_model()
    assert model.administration() is None
    assert model.parameters() == ["central.drug_amount", "central.size", "global.elimination_rate"]
    check(model.simulate([6, 2, 0.3], TIMES), 3 * np.exp(-0.3 * TIMES))
    route = LIBRARY.get("one_compartment_pk_model").administration()
    assert route == {"compartment": "central", "direct": True}
