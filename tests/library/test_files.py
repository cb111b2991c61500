import subprocess
import sys

import libsbml
import myokit
import numpy as np
import pytest

from chi_pk.library import DataLibrary, ModelLibrary
from chi_pk.symbolic.sbml.reader import read_sbml

MODELS, DATA = ModelLibrary(), DataLibrary()


@pytest.mark.parametrize("name", MODELS.list())
def test_a_file_is_valid_sbml_and_describes_itself(name):
    document = libsbml.readSBMLFromFile(str(MODELS.path(name)))
    document.checkConsistency()  # Units too; a warning counts.
    assert document.getErrorLog().toString() == ""
    assert document.getModel().getId() == name

    summary, description = MODELS.describe(name), read_sbml(MODELS.path(name))
    assert summary.description and summary.reference and summary.equations
    assert bool(summary.route) == (summary.kind != "pd") == (summary.input is None)
    for parameter in summary.parameters:
        assert np.isfinite(parameter.default)
        assert parameter.meaning in repr(summary)
        shown = myokit.parse_unit(parameter.unit.replace("/d", "/day").replace("10^9/L", "1/nL"))
        assert myokit.Unit.close(shown, myokit.parse_unit(description.units[parameter.name]))


def test_compartments_are_numbered_as_nonmem_does():
    states = MODELS.describe("two_compartment_first_order").states
    assert states == ("depot.drug_amount", "central.drug_amount", "peripheral.drug_amount")


def test_search_finds_models_by_the_words_users_know():
    assert MODELS.search("TMDD") == ["tmdd_full", "tmdd_qss"]
    assert MODELS.search("neutropenia") == ["myelosuppression_friberg"]
    assert set(MODELS.search("2-compartment oral")) == {
        f"two_compartment_{route}" for route in ("first_order", "zero_order", "transit")
    }
    assert MODELS.search("no such thing") == []


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'two_compartment_iv'"):
        MODELS.get("two_compartments_IV")
    with pytest.raises(ValueError, match="Did you mean 'tumour_growth_simeoni'"):
        MODELS.describe("Simeoni")
    with pytest.raises(ValueError, match="Did you mean 'theophylline'"):
        DATA.get("theophyline")
    with pytest.raises(ValueError, match="kind"):
        MODELS.list("oral")


@pytest.mark.parametrize(
    ("name", "rows", "subjects", "credit"),
    [
        ("theophylline", 144, 12, "Upton"),
        ("warfarin", 515, 32, "O'Reilly"),
        ("phenobarbital", 744, 59, "Grasela"),
        ("two_compartment", 300, 50, "Simulated"),
        ("lung_cancer_control_group", 204, 8, "Eigenmann"),
        ("lung_cancer_low_erlotinib_dose_group", 817, 8, "Eigenmann"),
        ("lung_cancer_medium_erlotinib_dose_group", 688, 8, "Eigenmann"),
        ("lung_cancer_high_erlotinib_dose_group", 381, 6, "Eigenmann"),
        ("lung_cancer_single_erlotinib_dose_group", 60, 30, "Eigenmann"),
    ],
)
def test_a_data_set_is_whole_and_credited(name, rows, subjects, credit):
    data = getattr(DATA, name)()
    assert (len(data), data["ID"].nunique()) == (rows, subjects)
    assert name in DATA.list()
    assert credit in DATA.describe(name)


def test_loading_a_model_imports_neither_pandas_nor_scipy():
    script = (
        "import sys, chi_pk.library as library; library.ModelLibrary().get('one_compartment_iv');"
        "print({'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
