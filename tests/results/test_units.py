"""Units are labels that follow a problem into its tables and files."""

import pandas as pd
import pytest

import chi_pk as chi

DATA = pd.DataFrame({"ID": 1, "TIME": [0, 1, 2], "AMT": [10, 0, 0], "DV": [None, 4.0, 3.0]})
TEXT = """
    k = parameter(0.2, unit="1/d")
    V = parameter(2, fixed=True, unit="L")
    dot(central) = -k * central
    y ~ normal(central / V, 1)
"""


def problem_of(*parts):
    problem = chi.ProblemModellingController(*parts)
    problem.set_data(DATA)
    return problem


def test_units_outlast_a_new_population_model_and_a_file(tmp_path):
    model = chi.EquationModel("dot(central) = -k * central\nconc = central / V", ["conc"])
    problem = problem_of(model, chi.GaussianErrorModel())
    units = {"TIME": "h", "AMT": "mg", "conc": "mg/L", "k": "1/h", "V": "L"}
    problem.set_units(units)
    problem.fix_parameters({"V": 2, "Sigma": 1})
    problem.set_population_model({"k": chi.LogNormalModel()})
    problem.fit("focei", {"k": 0.2}, max_iterations=0).save(tmp_path / "fit.nc")
    fit = chi.load(tmp_path / "fit.nc")
    assert fit.units == fit.problem.units == units
    shown = fit.parameter_table(None)["unit"].to_dict()
    assert shown == {"k": "1/h", "Omega k": "", "V": "L", "Sigma": ""}
    assert fit.with_units({"k": None}).units.keys() == units.keys() - {"k"}
    assert fit.units == units


def test_a_unit_that_is_set_replaces_the_texts():
    problem = problem_of(chi.Model(TEXT))
    assert problem.units == {"k": "1/d", "V": "L"}
    problem.set_units({"k": "1/h", "V": None, "y": "mg/L"})
    assert problem.units == {"k": "1/h", "y": "mg/L"}
    assert problem_of(chi.Model(str(problem.model))).units == {"k": "1/h"}


def test_a_library_model_states_its_own():
    model = chi.library.ModelLibrary().one_compartment_pk_model()
    model.set_administration("central")
    units = chi.ProblemModellingController(model, chi.GaussianErrorModel()).units
    assert (units["TIME"], units["AMT"], units["central.size"]) == ("d", "mg", "L")


@pytest.mark.parametrize(
    ("units", "cause"),
    [({"Time": "h"}, "Did you mean TIME"), ({"k": 1}, "must be text"), ("h", "by name")],
)
def test_a_wrong_unit_is_refused(units, cause):
    with pytest.raises(ValueError, match=cause):
        problem_of(chi.Model(TEXT)).set_units(units)
