import math as maths

import myokit
import pytest
from sbml_tools import (
    compartment,
    decay,
    evaluate,
    event,
    initial,
    math,
    model_body,
    parameter,
    rule,
    saved,
    sbml,
    solved,
    species,
)

from chi_pk.symbolic.expressions import TIME
from chi_pk.symbolic.sbml.reader import read_sbml

CONCENTRATION = 'initialConcentration="3"'
GROWING = rule("rate", "c", "1")  # c = 2 + t
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


@pytest.fixture
def read(tmp_path):
    return lambda *elements, **options: read_sbml(saved(tmp_path, sbml(*elements, **options)))


def defaults(description):
    return [(each.label, each.default) for each in description.parameters.values()]


def test_start_values_come_first_and_then_the_constants_each_sorted(read):
    model = read(
        *(
            compartment(),
            species("drug", CONCENTRATION),
            species("idle"),
            decay("drug", "k * drug"),
        ),
        *(parameter("k", 0.5), parameter("Z", 4), parameter("x", 9), rule("rate", "x", "1")),
    )
    assert list(model.states) == ["c.drug_amount", "global.x"]
    assert defaults(model) == [
        *(("c.drug_amount", 6), ("global.x", 9)),
        *(("c.idle_amount", 6), ("c.size", 2), ("global.Z", 4), ("global.k", 0.5)),
    ]
    assert solved(model, "[drug]", 2) == pytest.approx(3 * maths.exp(-0.5))
    assert solved(model, "R", 2) == pytest.approx(1.5 * maths.exp(-0.5))


def test_an_initial_assignment_follows_the_parameters_but_not_the_states(read):
    model = read(
        *(parameter("D", 10), parameter("k"), parameter("x"), rule("rate", "x", "1")),
        *(initial("x", "2 * D"), initial("k", "x + time")),
    )
    assert defaults(model) == [("global.D", 10)]
    assert evaluate(model, "global.k", 5, {"global.x": 99}, **{"global.D": 4}) == 8


def test_a_size_may_start_from_a_concentration_inside_it(read):
    model = read(compartment(), species("S", CONCENTRATION), initial("c", "2 * S"))
    assert solved(model, "S", 1) == 18


@pytest.mark.parametrize("level", [(2, 4), (3, 1), (3, 2)])
def test_a_local_parameter_hides_a_global_one(read, level):
    tag = "Parameter" if level[0] == 2 else "LocalParameter"
    local = f'<listOf{tag}s><{tag[0].lower()}{tag[1:]} id="k" value="2"/></listOf{tag}s>'
    elements = compartment(), species("S"), parameter("k", 50), parameter("R_k", 70)
    model = read(*elements, decay("S", "k", local=local), level=level)
    assert solved(model, "S", 1) == pytest.approx(4)
    assert ("global.R_k_1", 2) in defaults(model)


@pytest.mark.parametrize(
    ("elements", "amount"),
    [
        ([species("S", CONCENTRATION), GROWING], 6),
        ([species("S", CONCENTRATION), rule("assignment", "c", "2 + time")], 6),
        ([species("S", CONCENTRATION), GROWING, rule("rate", "S", "1")], 5 * 4),
        ([species("S"), rule("assignment", "c", "2 + time"), rule("rate", "S", "1")], 5 * 4),
        ([species("S"), rule("assignment", "c", "4"), rule("rate", "S", "1")], 6 + 8),
        ([species("S", amounts="true"), GROWING, rule("rate", "S", "1")], 8),
        ([species("S"), GROWING, rule("assignment", "S", "5")], 5 * 4),
        ([species("S"), GROWING, initial("S", "5")], 5 * 2),
        ([species("S"), GROWING, decay("S", "S")], 6 * 2 / 4),
        ([species("S", boundary="true"), GROWING, decay("S", "S")], 6),
    ],
)
def test_species_in_a_compartment_whose_size_becomes_4(read, elements, amount):
    model = read(compartment(), *elements)
    assert solved(model, "S", 2) == pytest.approx(amount)
    assert solved(model, "[S]", 2) == pytest.approx(amount / 4)


def test_a_compartment_without_dimensions_needs_no_size(read):
    point = '<compartment id="c" spatialDimensions="0" constant="true"/>'
    model = read(point, species("S"), decay("S", "S"))
    assert defaults(model) == [("c.S_amount", 6)]
    assert solved(model, "S", 1) == pytest.approx(6 / maths.e)


def test_a_missing_value_is_a_parameter_without_a_default(read):
    model = read('<compartment id="c" constant="true"/>', species("S"), decay("S", "S"))
    assert maths.isnan(model.parameters["c.size"].default)


def test_stoichiometry_may_vary(read):
    base = compartment(), species("S")
    formula = f"<stoichiometryMath>{math('2 * time')}</stoichiometryMath>"
    old = read(*base, decay("S", "1", count="", inside=formula), level=(2, 4))
    new = read(*base, decay("S", "1", 'id="n" stoichiometry="0"'), rule("rate", "n", "2"))
    assert solved(old, "S", 2) == pytest.approx(2)
    assert (solved(new, "S", 2), solved(new, "n", 2)) == pytest.approx((2, 4))


@pytest.mark.parametrize(("own", "amount"), [("", 4), ('conversionFactor="b"', 3)])
def test_a_species_conversion_factor_replaces_the_models(read, own, amount):
    elements = compartment(), species("S", more=own), parameter("a", 2), parameter("b", 3)
    model = read(*elements, decay("S", "1"), model='conversionFactor="a"')
    assert solved(model, "S", 1) == pytest.approx(amount)


@pytest.mark.parametrize(("target", "rate"), [("S", -0.5 - 6 / 4), ("c", 1), ("k", 0)])
def test_rate_of(read, target, rate):
    model = read(
        *(compartment(), GROWING, species("S"), decay("S", "1"), parameter("k"), parameter("y")),
        rule("assignment", "y", f"rateOf({target})"),
    )
    assert evaluate(model, "global.y") == rate


def test_an_event_sets_amounts_by_the_size_before_it(read):
    model = read(compartment(), species("S"), event("time > 1", flag="false", S="5", c="10"))
    (jump,) = model.events
    assert {key: evaluate(model, tree) for key, tree in jump.assignments.items()} == {
        "c.S_amount": 10,
        "c.size": 10,
    }
    assert not (jump.initially_true or jump.persistent or jump.values_from_trigger_time)
    assert [evaluate(model, state.derivative) for state in model.states.values()] == [0, 0]


def test_elements_without_a_formula_have_no_effect(read):
    empty = '<rateRule variable="k"/>', '<initialAssignment symbol="k"/>', "<algebraicRule/>"
    model = read(
        parameter("k", 3), *empty, "<constraint/>", '<event useValuesFromTriggerTime="1"/>'
    )
    assert (defaults(model), model.states, model.events) == ([("global.k", 3)], {}, ())
    with pytest.warns(UserWarning, match="no kinetic law for the reaction 'R'"):
        assert solved(read('<reaction id="R" reversible="false"/>'), "R", 1) == 0


def test_the_id_of_a_rule_is_not_its_variable(read):
    named = rule("rate", "x", "1"), initial("x", "3"), event("time > 1", x="0")
    named = [
        each.replace(" variable=", f' id="a{i}" variable=').replace(" symbol=", ' id="b" symbol=')
        for i, each in enumerate(named)
    ]
    model = read(parameter("x"), *named)
    assert (solved(model, "x", 1), *model.events[0].assignments) == (pytest.approx(4), "global.x")


def test_units_are_labels_and_chis_loose_files_load(read):
    def unit(name, fields):
        parts = f"<listOfUnits><unit {fields}/></listOfUnits>"
        return f'<unitDefinition id="{name}">{parts}</unitDefinition>'

    model = read(
        unit("day", 'kind="second" multiplier="86400"'),
        unit("mg", 'kind="gram" scale="-3"'),
        '<compartment id="c" size="1" units="liter"/>',
        '<species id="S" compartment="c" initialAmount="2" substanceUnits="mg"/>',
        decay("S", "1", count=""),
        model='timeUnits="day"',
    )
    assert myokit.parse_unit(model.units[TIME]) == myokit.units.day
    assert myokit.parse_unit(model.units["c.S_concentration"]) == myokit.parse_unit("mg/L")
    assert solved(model, "S", 1) == pytest.approx(1)


def test_a_misspelt_attribute_is_reported(read):
    with pytest.warns(UserWarning, match="'valeu'"):
        read('<parameter id="k" valeu="1" constant="true"/>')


X = parameter("x")


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([X, f"<algebraicRule>{math('x - 1')}</algebraicRule>"], "Algebraic"),
        ([X, f"<constraint>{math('x > 1')}</constraint>"], "Constraints"),
        ([X, event("x > 1", f"<delay>{math('1')}</delay>", x="0")], "delays"),
        ([X, event("x > 1", f"<priority>{math('1')}</priority>", x="0")], "priorities"),
        ([compartment(), species("S"), decay("S", "1", more='fast="true"')], "Fast"),
        ([compartment(), species("S"), decay("S", "1"), rule("rate", "S", "1")], "boundary"),
        ([compartment(), decay("S", "1")], "species 'S' of the reaction 'R'"),
        ([species("S")], "compartment 'c'"),
        ([X, X], "'x' is used twice"),
        ([X, rule("rate", "x", "1"), rule("rate", "x", "2")], "twice"),
        ([X, rule("rate", "x", "1"), rule("assignment", "x", "2")], "Both"),
        ([X, rule("assignment", "x", "x + 1")], "defined by itself"),
        ([rule("rate", "x", "1")], "no variable 'x'"),
        ([parameter("x", "1,5")], "not valid SBML"),
        ([X, rule("rate", "x", "1").replace("rateRule", "ratesRule")], "not valid SBML"),
        ([X, rule("rate", "x", "1").replace("math", "maths")], "not valid SBML"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(read, elements, message):
    with pytest.raises(ValueError, match=rf"model\.xml: .*{message}"):
        read(*elements, level=(3, 1))


@pytest.mark.parametrize(
    ("name", "required"), [("fbc", "false"), ("qual", "true"), ("new", "true")]
)
def test_packages_that_change_the_meaning_are_refused(read, name, required):
    namespace = f"http://www.sbml.org/sbml/level3/version1/{name}/version1"
    with pytest.raises(ValueError, match=f"package '{name}'"):
        read(X, root=f'xmlns:p="{namespace}" p:required="{required}"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not well-formed"),
        (sbml(X)[:-20], "not well-formed"),
        ("<html/>", "not SBML"),
        (sbml(X).replace("?>", '?><!DOCTYPE sbml [<!ENTITY a "1">]>'), "DOCTYPE"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_sbml(saved(tmp_path, text))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "modèle 1.xml"
    path.write_text(sbml(X), encoding="utf-8-sig", newline="\r\n")
    assert defaults(read_sbml(path)) == [("global.x", 1)]


def submodels(*references):
    parts = (
        f'<comp:submodel comp:id="s{i}" comp:modelRef="{n}"/>' for i, n in enumerate(references)
    )
    return f"<comp:listOfSubmodels>{''.join(parts)}</comp:listOfSubmodels>"


def definitions(bodies):
    parts = (
        f'<comp:modelDefinition id="{n}">{b}</comp:modelDefinition>' for n, b in bodies.items()
    )
    return f"<comp:listOfModelDefinitions>{''.join(parts)}</comp:listOfModelDefinitions>"


def external(source):
    return (
        "<comp:listOfExternalModelDefinitions>"
        f'<comp:externalModelDefinition comp:id="part" comp:source="{source}" comp:modelRef="m"/>'
        "</comp:listOfExternalModelDefinitions>"
    )


def test_submodels_are_flattened(read, tmp_path):
    elements = X, rule("rate", "x", "2")
    saved(tmp_path, sbml(*elements), "part.xml")
    for after in (definitions({"part": model_body(*elements)}), external("part.xml")):
        model = read(root=COMP, inside=submodels("part", "part"), after=after)
        assert solved(model, "s1__x", 1) == pytest.approx(3)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("", "'part', which is not defined"),
        (external("absent.xml"), "no file beside the model"),
        (external("urn:models:part"), "no file beside the model"),
        (external("model.xml"), "contain themselves"),
        (definitions({"part": submodels("part")}), "contain themselves"),
        (
            definitions(
                {"part" + "s" * i: submodels(*["part" + "s" * (i + 1)] * 9) for i in range(9)}
                | {"part" + "s" * 9: model_body(X)}
            ),
            "expand beyond",
        ),
    ],
    ids=range(6),
)
def test_bad_hierarchies_are_refused(read, after, message):
    with pytest.raises(ValueError, match=message):
        read(root=COMP, inside=submodels("part"), after=after)
