import myokit
import numpy as np
import pytest
from sbml_tools import evaluate, saved

from chi_pk.symbolic.expressions import TIME
from chi_pk.symbolic.mmt import read_mmt

pytestmark = pytest.mark.filterwarnings("ignore:The use of user-defined functions")

MODEL = """[[model]]
name: oral (with an open bracket
half(a) = a / 2
gut.drug = 2 * body.dose
body.drug = 1 / 4

[engine]
time = 0 bind time
    in [h]
pace = 0 bind pace

[gut]
dot(drug) = engine.pace - ka * drug
    ka = 1.5 [1/h]
        in [1/h]

[body]
dose = 2 + 3
dot(drug) = -dot(gut.drug) - half(drug) + odd
odd = piecewise(drug < 0, 1, engine.time > 1 or drug > 9, +log(8, 2), -7 // 2 + -7 % 2 + 2^3^2)
"""


@pytest.fixture
def read(tmp_path):
    return lambda text: read_mmt(saved(tmp_path, text, "model.mmt"))


def test_names_order_and_units(read):
    model = read(MODEL)
    assert list(model.states) == ["body.drug", "gut.drug"]
    assert [(each.label, each.default) for each in model.parameters.values()] == [
        ("body.drug", 0.25),
        ("body.dose", 5),
        ("gut.drug.ka", 1.5),
    ]
    assert evaluate(model, "gut.drug", **{"body.dose": 7}) == 14
    assert myokit.parse_unit(model.units[TIME]) == myokit.units.hour
    assert read_mmt(myokit.parse_model(MODEL)).json == model.json


@pytest.mark.parametrize(("time", "drug"), [(0, -1), (0, 1), (2, 1)])
def test_derivatives_are_myokits(read, time, drug):
    model, states = read(MODEL), {"gut.drug": 3, "body.drug": drug}
    expected = myokit.parse_model(MODEL).evaluate_derivatives([3, drug], {"time": time})
    found = [evaluate(model, model.states[key].derivative, time, states) for key in states]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "events",
    ["2 1 0.5 0 0", "2 1 0.5 3 0", "2 1 0.5 2 3\n5 9 1 0 0"],
)
def test_the_protocol_paces_as_in_myokit(read, events):
    protocol = f"[[protocol]]\n{events}\n"
    model, times = read(MODEL + protocol), np.arange(0, 14, 0.25)
    expected = map(myokit.PacingSystem(myokit.parse_protocol(protocol)).advance, times)
    assert [evaluate(model, "engine.pace", time) for time in times] == list(expected)


def test_a_pulse_ends_for_good_when_another_starts(read):
    # As in Myokit's C simulator. Its Python PacingSystem misses such starts.
    model = read(MODEL + "[[protocol]]\n2 0 3 4 0\n5 1 0.5 4 2\n7 6 3 0 0\n")
    levels = {0.5: 2, 1: 5, 2: 0, 4.5: 2, 5.25: 5, 5.75: 0, 7: 7, 8.5: 2, 9.25: 2, 11.5: 0}
    assert {time: evaluate(model, "engine.pace", time) for time in levels} == levels


def test_the_script_is_not_run(read, tmp_path):
    read(f"{MODEL}[[script]]\nopen({str(tmp_path / 'ran')!r}, 'w')\n")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "model.mmt"),
        ("[[protocol]]\n1 0 1 0 0\n", r"no \[\[model\]\]"),
        (MODEL + "y = z\n", "z"),
        (MODEL + "y = 1 / 0\n", "1 / 0"),
        (MODEL + "y = " + "(" * 5000 + "1" + ")" * 5000, "nested"),
        (MODEL + "y = " + "dose - " * 5000 + "1", "nested"),
        (MODEL.replace("a / 2", "a * a") + "y = " + "half(" * 40 + "dose" + ")" * 40, "expand"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
