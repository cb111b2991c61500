"""Variability between occasions, as further individual-level parameters in the equations."""

from collections.abc import Mapping
from typing import NamedTuple

import myokit

from chi_pk.model.edits import with_replaced
from chi_pk.model.links import shifted
from chi_pk.model.model import Model
from chi_pk.model.parts import Occasion, Parameter, Term
from chi_pk.symbolic import description as described
from chi_pk.symbolic.expressions import Expression, balanced

MAX_OCCASIONS = 50  # for one subject


class Deviation(NamedTuple):
    """A κ: what it shifts, on which scale, and on which of a subject's occasions."""

    name: str
    link: str
    column: str
    rank: int


def with_deviations(model: Model, counts: Mapping[str, int]) -> tuple[Model, dict[str, Deviation]]:
    """The model with a κ for each of a column's ``counts`` of occasions; and those κ by name.

    They follow the dynamics' own parameters, and all share their term's sources.
    """
    terms, deviations = [], dict[str, Deviation]()
    varied = {name for term in model.terms if term.by is None for name in term.names}
    for term in model.terms:
        if term.by is None:
            terms.append(term)
            continue
        n = counts.get(term.by, 1)
        if n > MAX_OCCASIONS:
            raise ValueError(
                f"A subject has {n} different values of {term.by}, and the limit is "
                f"{MAX_OCCASIONS}. Give all records of one occasion the same number."
            )
        labels = [
            [f"Deviation of {name} on occasion {k + 1}" for k in range(n)] for name in term.names
        ]
        for name, link, own in zip(term.names, term.links, labels, strict=True):
            if name not in varied and name not in model.shared:  # It is nothing but the deviation.
                model = model.changed(
                    parameters=(*model.parameters, Parameter(name, 0, fixed=True))
                )
            model = _deviating(model, name, link, term.by, own)
            deviations |= {label: Deviation(name, link, term.by, k) for k, label in enumerate(own)}
        terms += _repeated(term, labels)
    return model.changed(terms=tuple(terms)) if deviations else model, deviations


def key_now(key: str) -> str:
    """The variable that holds a parameter as it is on the present occasion."""
    return f"<{key} now>"


def _repeated(term: Term, labels: list[list[str]]) -> list[Term]:
    plain = term.changed(by=None, links=("identity",) * len(labels))
    if len(labels) > 1:
        return [plain.changed(names=names) for names in zip(*labels, strict=True)]
    n = len(labels[0])
    sources = (0.0,) * n + term.spreads * n
    return [plain.changed(names=tuple(labels[0]), sources=sources, links=plain.links * n)]


def _deviating(model: Model, name: str, link: str, column: str, labels: list[str]) -> Model:
    """One occasion needs no column."""
    description, key = model.dynamics.description, model.dynamics.keys[name]
    assert description is not None
    kappas: list[Expression] = [myokit.Name(f"<{label}>") for label in labels]
    covariates, occasion = description.covariates, f"<occasion of {column}>"
    if len(labels) > 1:
        covariates = tuple(dict.fromkeys([*covariates, occasion]))
        model = model.changed(inputs={**model.inputs, occasion: Occasion(column)})
        tests = (myokit.Equal(myokit.Name(occasion), myokit.Number(k)) for k in range(len(labels)))
        kappas = [myokit.If(*pair, myokit.Number(0)) for pair in zip(tests, kappas, strict=True)]
    added = {f"<{label}>": described.Parameter(label, 0.0) for label in labels}
    formula = shifted(link, myokit.Name(key), [balanced(myokit.Plus, kappas)])
    fields = {"parameters": {**description.parameters, **added}, "covariates": covariates}
    return with_replaced(model, key, key_now(key), formula, **fields)
