"""Stiff SBML models under many parameter sets, in chi_pk and libRoadRunner.

Both sides read the same file, give a bolus at time 0, and return the amounts of two species.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import cases
import harness
import numpy as np

import chi_pk as chi

DOSE, TIMES = 300.0, np.linspace(0, 56, 101)
OUTPUTS = ["drug", "complex"]
N_CHECKED = 100  # parameter sets on which errors are measured
# Errors are relative down to this share of a curve's peak. Both sides' absolute tolerance is
# this share of their relative one.
FLOOR = 1e-5
TIGHT = 1e-12
LADDER = 10 ** -np.arange(2, 11.1, 0.25)  # our relative tolerances, from the loosest
_BINDING = {"association_rate": 100, "dissociation_rate": 50, "degradation_rate": 1}
TYPICAL = {
    "tmdd": _BINDING | {"clearance": 0.2, "distribution_clearance": 0.5},
    "tissues": _BINDING | {"clearance": 0.2, "flow": 500, "leak": 0.1, "internalisation_rate": 0.5},
}


class Reaction(NamedTuple):
    reactants: list[str]
    products: list[str]
    rate: str


def model_file(name: str, folder: str) -> str:
    if name == "tmdd":
        return str(chi.library.ModelLibrary().path("tmdd_full"))
    path = Path(folder) / "tissues.xml"
    path.write_text(_sbml(*_tissues(8), TYPICAL[name]))
    return str(path)


def _tissues(n: int) -> tuple[dict[str, float], list[Reaction]]:
    """Plasma, and tissues with vessels, interstitium, a target and its complex: 1 + 4n species."""
    amounts, reactions = {"drug": 0.0}, [Reaction(["drug"], [], "clearance * drug / 3")]
    for i in range(n):
        vessel, free, target = f"vessel{i}", f"free{i}", f"target{i}"
        bound = f"complex{i or ''}"
        size, baseline = 0.1 * 1.5**i, 0.2 * (1 + i % 3)
        amounts |= {vessel: 0, free: 0, target: baseline, bound: 0}
        binding = f"association_rate * {free} * {target} / {size} - dissociation_rate * {bound}"
        reactions += [
            Reaction(["drug"], [vessel], f"flow * (drug / 3 - {vessel} / {size / 5})"),
            Reaction([vessel], [free], f"leak * {vessel} / {size / 5}"),
            Reaction([free], ["drug"], f"2 * leak * {free} / {size}"),
            Reaction([], [target], f"degradation_rate * ({baseline} - {target})"),
            Reaction([free, target], [bound], binding),
            Reaction([bound], [], f"internalisation_rate * {bound}"),
        ]
    return amounts, reactions


def _sbml(amounts: dict[str, float], reactions: list[Reaction], constants: dict) -> str:
    import libsbml

    document = libsbml.SBMLDocument(2, 4)
    model = document.createModel()
    central = model.createCompartment()
    central.id, central.size = "central", 1
    for name, amount in amounts.items():
        species = model.createSpecies()
        species.id, species.compartment, species.initial_amount = name, "central", amount
        species.has_only_substance_units = True
    for name, value in constants.items():
        parameter = model.createParameter()
        parameter.id, parameter.value = name, value
    for i, (reactants, products, rate) in enumerate(reactions):
        reaction = model.createReaction()
        reaction.id = f"reaction{i}"
        for name in reactants:
            reaction.addReactant(model.getSpecies(name))
        for name in products:
            reaction.addProduct(model.getSpecies(name))
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(rate))
    return libsbml.writeSBMLToString(document)


def error(values: Any, reference: Any) -> float:
    """The largest relative error over the checked sets, the outputs and the times."""
    reference = np.asarray(reference)
    scale = np.abs(reference) + FLOOR * reference.max(axis=-1, keepdims=True)
    return float((np.abs(values[:N_CHECKED] - reference) / scale).max())


def measure_peer(name: str, path: str, n_sets: int, tolerances: list[float]) -> dict[str, Any]:
    """libRoadRunner's tight solution, and its time and error at each tolerance."""
    import roadrunner

    runner = roadrunner.RoadRunner(path)
    runner.timeCourseSelections = OUTPUTS
    runner.integrator.maximum_num_steps = 10**6
    model, sets = runner.model, cases.spread(TYPICAL[name], n_sets).to_numpy()
    places = np.array([model.getGlobalParameterIds().index(p) for p in TYPICAL[name]], np.int32)

    def solve(rows: np.ndarray, tolerance: float) -> np.ndarray:
        runner.integrator.relative_tolerance = tolerance
        runner.integrator.absolute_tolerance = FLOOR * tolerance
        results = np.empty((len(rows), len(OUTPUTS), len(TIMES) - 1))
        for result, row in zip(results, rows, strict=True):
            runner.reset()
            model.setGlobalParameterValues(places, row)
            model["drug"] = DOSE
            result[:] = np.asarray(runner.simulate(0, TIMES[-1], len(TIMES)))[1:].T
        return results

    reference, runs = solve(sets[:N_CHECKED], TIGHT), []
    for tolerance in tolerances:
        seconds = harness.best(lambda tolerance=tolerance: solve(sets, tolerance), 2)
        off = error(solve(sets[:N_CHECKED], tolerance), reference)
        runs.append({"tolerance": tolerance, "s": seconds, "error": off})
    return {"reference": reference, "runs": runs}


def measure(name: str, path: str, n_sets: int, peer_path: str) -> list[harness.Row]:
    """For each of the peer's runs, ours at the loosest tolerance whose error is no larger."""
    peer = json.loads(Path(peer_path).read_text())
    model = chi.PKPDModel(path)
    model.set_outputs(OUTPUTS)
    model.set_administration("central")
    sets = cases.spread(TYPICAL[name], n_sets).add_prefix("global.")
    events = chi.Regimen().dose(DOSE).sample(TIMES[1:])

    def solve(rows: Any, tolerance: float) -> np.ndarray:
        model.set_tolerance(abs_tol=FLOOR * tolerance, rel_tol=tolerance)
        return model.simulate_batch(rows, events)

    errors = {t: error(solve(sets[:N_CHECKED], t), peer["reference"]) for t in (*LADDER, TIGHT)}
    rows = []
    for run in peer["runs"]:
        tolerance = next((t for t, off in errors.items() if off <= run["error"]), TIGHT)
        seconds = harness.best(lambda tolerance=tolerance: solve(sets, tolerance))
        faults = {
            "tight solutions differ": not errors[TIGHT] < run["error"] / 10,
            "less accurate": errors[tolerance] > run["error"],
        }
        rows.append(
            {"model": name, "rel_tol": tolerance, "error": errors[tolerance], "s": seconds}
            | {"peer rel_tol": run["tolerance"], "peer error": run["error"], "peer s": run["s"]}
            | {"ratio": run["s"] / seconds, "check": harness.check(faults)}
        )
    return rows
