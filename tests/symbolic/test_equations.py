"""The equation language."""

import contextlib
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chi_pk as chi
from chi_pk.symbolic.equations import read_equations
from chi_pk.symbolic.system import System


def test_precedence_is_pythons():
    cases = {
        "2^3^2": 512,
        "-a^2": -9,
        "2 * a ** -1": 2 / 3,
        "12 / a / 2 - 1 - 1": 0,
        "1 or 0 and 0": 1,
        "not a > 4": 1,
        "1 < a < 2": 0,
        "(a == 3) + (a != 3) + (a >= 3)": 2,
        "1 if a < 1 else 2 if a < 5 else 3": 2,
        "floor(2^a) + ceil(-0.5) + 007 + .5e1": 20,
        " - ".join(["a"] * 900): -898 * 3,
        "1" + " * a / 3" * 200: 1,
    }
    names = [f"y{i}" for i in range(len(cases))]
    model = chi.EquationModel("\n".join(map("{} = {}".format, names, cases)), names)
    assert model.simulate([3], [0])[:, 0] == pytest.approx(list(cases.values()))


def test_parameters_come_in_order_of_appearance_whatever_their_names():
    text = "y = lambda if None > é else double  # a comment\n\ndot(E) = -in * E * y / WT + t"
    model = chi.EquationModel(text, ["y"], covariates=["WT"])
    assert model.parameters() == ["lambda", "None", "é", "double", "in"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("y = ln(x)", "ln"),
        ("y = 2 (x + 1)", r"\* missing"),
        ("y = 2 x", "valid"),
        ("y = (x", "brackets"),
        ("y = x % 2", "%"),
        ("y = x²", r"x\^2"),
        ("y = ½ * x", "1/2"),
        ("y = x ; in mg", "comment with #"),
        ("y = 1 if x = 2 else 0", "=="),
        ("y = x.real", r"'\.'"),
        ("y = 'x'", "quoted"),
        ("y = exp(x, 2)", "exp takes one"),
        ("y == x", "expected"),
        ("y = z\nz = y", "y is defined by itself"),
        ("init(x) = x", "x is defined by itself"),
        ("x = 1", "already defined on line 1"),
        ("t = 1", "time"),
        ("WT = 70", "covariate"),
        ("lag(gut) = 1", "gut"),
        ("alag(x) = 1", "alag"),
        ("y = " + "(" * 5000 + "x" + ")" * 5000, "limit"),
        ("y = " + "-" * 500 + "x", "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_names_the_line_and_the_cause(line, named):
    with pytest.raises(ValueError, match=f"line 2.*{named}"):
        read_equations("dot(x) = -k * x\n" + line, ("WT",))


def test_a_covariate_in_another_case_does_not_become_a_parameter():
    with pytest.raises(ValueError, match=r"WT.*wt"):
        read_equations("y = a * wt", ("WT",))


@pytest.mark.parametrize(
    ("plain", "typed"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", ";\n"),
        ("\n", " ; # in mg\n"),
        ("dot", "\ufeffdot"),
        (" ", "\xa0"),
        (" ", "\u202f"),
        (" ", " \u200b"),
        ("-", "−"),
        ("-", "–"),
        ("*", "×"),
        ("*", "·"),
        ("/", "÷"),
        ("<=", "≤"),
    ],
)
def test_typeset_and_pasted_text_is_the_clean_model(plain, typed):
    clean = "dot(x) = -k * x - 1.5e-3\ny = x / V if t <= 2 else 0\n"
    assert read_equations(clean.replace(plain, typed)) == read_equations(clean)


def test_names_that_look_alike_do_not_become_two_parameters():
    with pytest.raises(ValueError, match="look alike"):
        read_equations("y = \u00b5 + t * \u03bc")


def test_a_description_survives_pickling():
    description = read_equations("dot(x) = -tanh(k) * min(x, 1e-300)\nlag(x) = 1 if k > 2 else 0")
    assert pickle.loads(pickle.dumps(description)) == description


WORDS = (
    "x y k t 1 0 2.5 1e999 + - * / ^ ( ) , < == if else and not exp min floor = dot init "
    "\n # ' ; − × ²"
)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(WORDS.split(" ")), max_size=9).map(" ".join) | st.text(max_size=20))
def test_any_text_gives_a_model_or_a_value_error(text):
    with contextlib.suppress(ValueError):
        assert System(read_equations("dot(x) = " + text)).is_linear in (True, False)


FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "k", "t", "0", "1", "2.5", "1e308", "1e999"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *(f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "^", "<", "==", "and")),
                *(f"{name}({{}})" for name in ("exp", "log", "sqrt", "floor", "expit", "-", "")),
                *("max({}, {})", "({} if {} else {})"),
            ]
        ),
        inner,
        inner,
        inner,
    ),
    max_leaves=12,
)
HEADS = st.sampled_from(["y", "k", "dot(y)", "init(x)", "lag(x)", "rate(x)", "duration(y)"])


@settings(max_examples=200)
@given(FORMULAS, st.dictionaries(HEADS, FORMULAS, max_size=3))
def test_any_statements_give_a_model_or_a_value_error(derivative, others):
    lines = [f"{head} = {formula}" for head, formula in {"dot(x)": derivative, **others}.items()]
    try:
        description = read_equations("\n".join(lines))
    except ValueError as error:
        assert "line" in str(error)
        return
    assert System(description).is_linear in (True, False)
    assert pickle.loads(pickle.dumps(description)) == description


@pytest.mark.parametrize(
    ("derivative", "is_linear"),
    [
        ("a - (b if a > 1 else 2 * b) * x / exp(b)", True),
        ("-a * x * x", False),
        ("-a * t * x", False),
        ("-a * abs(x)", False),
        ("-a * x if x > 1 else -x", False),
    ],
)
def test_linearity_is_recognised(derivative, is_linear):
    assert System(read_equations(f"dot(x) = {derivative}")).is_linear == is_linear
