"""The XML names that import and export share."""

import myokit

from chi_pk.symbolic.expressions import Max, Min, Tanh

MATHML = "http://www.w3.org/1998/Math/MathML"

# The operators that are one MathML element each.
ELEMENTS: dict[type, str] = {
    myokit.PrefixMinus: "minus",
    myokit.Plus: "plus",
    myokit.Minus: "minus",
    myokit.Multiply: "times",
    myokit.Divide: "divide",
    myokit.Power: "power",
    myokit.Sqrt: "root",
    myokit.Exp: "exp",
    myokit.Log: "ln",
    myokit.Log10: "log",
    myokit.Abs: "abs",
    myokit.Sin: "sin",
    myokit.Cos: "cos",
    myokit.Tan: "tan",
    myokit.ASin: "arcsin",
    myokit.ACos: "arccos",
    myokit.ATan: "arctan",
    myokit.Floor: "floor",
    myokit.Ceil: "ceiling",
    myokit.Not: "not",
    myokit.And: "and",
    myokit.Or: "or",
    myokit.Equal: "eq",
    myokit.NotEqual: "neq",
    myokit.More: "gt",
    myokit.Less: "lt",
    myokit.MoreEqual: "geq",
    myokit.LessEqual: "leq",
    Tanh: "tanh",
    Min: "min",
    Max: "max",
}
