import math

import numpy as np
import pytest
from sbml_tools import evaluate, function, parameter, rule, saved, sbml

from chi_pk.symbolic.sbml.reader import read_sbml


@pytest.fixture
def value(tmp_path):
    def of(formula, *elements, x=0.3):
        text = sbml(parameter("x", x), parameter("y"), rule("assignment", "y", formula), *elements)
        return evaluate(read_sbml(saved(tmp_path, text)), "global.y")

    return of


def call(name, *operands):
    return f"<apply><{name}/>{''.join(f'<cn>{each}</cn>' for each in operands)}</apply>"


DIRECT = "sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh exp abs floor"
RECIPROCAL = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh"}
RECIPROCAL["coth"] = "tanh"


@pytest.mark.parametrize("x", [-40.0, -1.7, -0.3, 0.3, 1.7])
def test_functions_of_one_operand_agree_with_numpy(value, x):
    with np.errstate(all="ignore"):
        expected = {name: getattr(np, name)(x) for name in DIRECT.split()}
        expected |= {"ln": np.log(x), "log": np.log10(x), "root": np.sqrt(x), "ceiling": np.ceil(x)}
        for name, other in RECIPROCAL.items():
            expected[name] = 1 / getattr(np, other)(x)
            expected[f"arc{name}"] = getattr(np, f"arc{other}")(1 / x)
    for name, number in expected.items():
        assert value(call(name, x)) == pytest.approx(number, rel=1e-13, nan_ok=True), name


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        *[(call(name), 0) for name in ("plus", "or", "xor")],
        *[(call(name), 1) for name in ("times", "and")],
        *[(call(name, 3), 3) for name in ("plus", "times", "min", "max")],
        *[(call("factorial", n), math.factorial(n)) for n in (0, 1, 5, 13)],
        (call("lt", 1, 2, 3), 1),
        (call("lt", 1, 3, 2), 0),
        (call("xor", 1, 1, 1), 1),
        (call("xor", 1, 0, 2), 0),
        (call("implies", 0, 0), 1),
        (call("implies", 2, 0), 0),
        (call("max", 1, 5, 2), 5),
        (call("quotient", -7, 2), -3),
        (call("rem", -7, 2), -1),
        (call("rem", 7, -2), 1),
        ("log(2, 8)", 3),
        ("root(3, -8)", -2),
        ("root(4, 16)", 2),
        ("(x > 0) + true + !x", 2),
        ("piecewise(1, false, 2, x, 3)", 2),
        ("piecewise(x > 0, true, false) && true", 1),
        ("<piecewise><otherwise><cn>4</cn></otherwise></piecewise>", 4),
        ("avogadro", 6.02214179e23),
        ("pi * exponentiale", math.pi * math.e),
        ("-INF", -math.inf),
        ('<cn type="e-notation">3<sep/>-5</cn>', 3e-5),
        ('<cn type="rational">1<sep/>3</cn>', 1 / 3),
    ],
)
def test_exact_values(value, formula, expected):
    assert value(formula) == expected


def test_a_piecewise_with_no_true_piece_is_nan(value):
    assert math.isnan(value("piecewise(1, x > 5)"))


@pytest.mark.parametrize("x", [0.5, 30, 170])
def test_factorial_is_the_gamma_function(value, x):
    assert value("factorial(x)", x=x) == pytest.approx(math.gamma(x + 1), rel=1e-12)


@pytest.mark.parametrize("x", [-1, 0.5, 149.5, 150.5, 298.5, 300])
def test_a_long_piecewise_takes_its_first_true_piece(value, x):
    pieces = ", ".join(f"{i}, x < {i}" for i in range(300))
    assert value(f"piecewise({pieces}, 999)", x=x) == (math.floor(x) + 1 if x < 299 else 999)


def test_a_long_sum_is_not_deep(value):
    assert value(call("plus", *range(15_000))) == sum(range(15_000))


def test_arguments_shadow_the_model_and_are_bound_at_once(value):
    definitions = function("f", "lambda(x, y, x - 2 * y)"), function("g", "lambda(y, x, f(y, x))")
    assert value("g(10, x)", *definitions) == 10 - 2 * 0.3


@pytest.mark.parametrize("name", ["pi", "time", "true", "avogadro", "INF", "sin", "delay"])
def test_ids_that_mathml_also_knows_are_ordinary(value, name):
    symbol = f"<ci>{name}</ci>"
    assert value(symbol, parameter(name, 7)) == 7
    twice = f"<lambda><bvar>{symbol}</bvar><apply><plus/>{symbol}{symbol}</apply></lambda>"
    assert value(f"<apply>{symbol}<cn>4</cn></apply>", function(name, twice)) == 8


def test_a_function_may_be_annotated_or_take_nothing(value):
    body = "<semantics><lambda><cn>4</cn></lambda><annotation>four</annotation></semantics>"
    assert value("f()", function("f", body)) == 4


def doubling(body):
    chain = [function(f"f{i + 1}", f"lambda(a, {body.format(f'f{i}')})") for i in range(40)]
    return [function("f0", "lambda(a, a * a)"), *chain]


@pytest.mark.parametrize(
    ("formula", "elements", "message"),
    [
        ("z", [], "assignment rule for 'y', the symbol 'z' is not defined"),
        ("f(1)", [], "function 'f' is not defined"),
        ("f(1)", ['<functionDefinition id="f"/>'], "function 'f' is not defined"),
        ("f(1, 2)", [function("f", "lambda(a, a)")], "takes 1 arguments, not 2"),
        ("f(1)", [function("f", "lambda(a, f(a))")], "calls itself"),
        ("f40(x)", doubling("{0}({0}(a))"), "expand beyond the limit"),
        ("f40(x)", doubling("{0}(a) + {0}(a)"), "expand beyond the limit"),
        ("sinh(" * 30 + "x" + ")" * 30, [], "expand beyond the limit"),
        ("delay(x, 1)", [], "delay"),
        (call("divide", 1), [], "'divide' with 1 operands"),
        ("<cn>1,5</cn>", [], "'1,5'"),
        ('<cn type="integer">1.5</cn>', [], "'1.5'"),
        ('<cn type="integer" base="16">10</cn>', [], "base 10"),
        (call("gcd", 4, 6), [], "gcd"),
        ("<apply><minus/>" * 220 + "<cn>1</cn>" + "</apply>" * 220, [], "nested beyond"),
        ("<apply><minus/>" * 99_999 + "<cn>1</cn>" + "</apply>" * 99_999, [], "nested beyond"),
        (call("plus", *range(30_000)), [], "limit of 20000"),
    ],
    ids=lambda argument: str(argument)[:20],
)
def test_bad_formulas_are_refused_by_cause(value, formula, elements, message):
    with pytest.raises(ValueError, match=message):
        value(formula, *elements)
