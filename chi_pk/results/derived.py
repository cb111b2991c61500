"""Formulas in the population's parameters, such as a half-life."""

import ast
import warnings
from collections.abc import Mapping

import myokit
import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.library.notation import short
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model.dependence import needs_solver
from chi_pk.model.text.statements import refuse_keywords
from chi_pk.names import suggestion
from chi_pk.results.uncertainty import Uncertainty
from chi_pk.results.weight_names import weight_names
from chi_pk.symbolic.equations import expression_of
from chi_pk.symbolic.expressions import Expression
from chi_pk.symbolic.formula import Formula
from chi_pk.syntax import parse_expression, spelt, unspelt


def population_values(likelihood: Likelihood, thetas: Array) -> dict[str, Array]:
    """Each parameter of ``parameter_table``, free and then fixed, for a batch of θ."""
    quantities, model = likelihood.quantities, likelihood.model
    values, weights = quantities.of_sources(thetas), weight_names(model)
    found = {
        label: values[:, index]
        for index in [*quantities.order, *range(thetas.shape[1], values.shape[1])]
        if (label := quantities.source_labels[index]) is not None
        and quantities.dims[quantities.roles[index].dims[0]] not in weights
    }
    for name, own in model.shared.items():
        if own.fixed and name not in weights:
            found[name] = np.full(len(thetas), own.value)
    return found


class Derived:
    """A user's formulas as a function of θ. Each may read those before it."""

    def __init__(self, likelihood: Likelihood, formulas: Mapping[str, str]):
        if not isinstance(formulas, Mapping) or not formulas:
            raise ValueError('Give formulas by name, as in {"half_life": "log(2) * V / CL"}.')
        self._likelihood, self.names = likelihood, list(map(str, formulas))
        inputs = list(population_values(likelihood, np.empty((0, len(likelihood.names)))))
        keys = {name: f"<{i}>" for i, name in enumerate(inputs)}
        known = {short(name): key for name, key in keys.items()} | keys
        known |= {likelihood.quantities.title(name): key for name, key in keys.items()}
        trees: dict[str, Expression] = {}
        for name, text in zip(self.names, formulas.values(), strict=True):
            if name in known and text != name:
                raise ValueError(f"{name} is a parameter. Give the formula another name.")
            try:
                trees[key := f"<formula {len(trees)}>"] = _parsed(text, known)
            except ValueError as error:
                raise ValueError(f"The formula of {name}: {error}") from None
            known[name] = key
        self._formula = Formula(list(map(myokit.Name, trees)), list(keys.values()), trees)

    @np.errstate(all="ignore")
    def __call__(self, thetas: Array) -> Array:
        """``(B, P)`` θ to ``(B, len(names))``."""
        results = self._formula(*population_values(self._likelihood, thetas).values())
        return np.column_stack([np.broadcast_to(own, len(thetas)) for own in results])


def derive(uncertainty: Uncertainty, formulas: Mapping[str, str], level: float) -> pd.DataFrame:
    """The result of ``Fit.derive``."""
    derived = Derived(uncertainty.likelihood, formulas)
    for name, value in zip(derived.names, derived(uncertainty.theta[None])[0], strict=True):
        if not np.isfinite(value):
            raise ValueError(f"The formula of {name} gives {value} at the estimates.")
    table = uncertainty.table(derived, derived.names, level).rename_axis("parameter")
    for name, n in table.attrs.get("n_unidentified", {}).items():
        message = f"{n} replicates give {name} no value, and are left out of its interval."
        warnings.warn(message, UserWarning, stacklevel=3)
    return table


def _parsed(text: str, keys: Mapping[str, str]) -> Expression:
    if not isinstance(text, str):
        raise ValueError(f"it must be text, not {text!r}")
    tree = parse_expression(text, in_model=True)
    refuse_keywords(tree)
    functions = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and id(node) not in functions:
            if (name := unspelt(node.id)) not in keys:
                names = ", ".join(map(spelt, list(keys)[:40]))
                raise ValueError(
                    f"{name} is none of the parameters {names}.{suggestion(name, keys)}"
                )
            node.id = keys[name]
    if needs_solver(expression := expression_of(tree)):
        raise ValueError("it reads the doses, and a population's parameters have none")
    return expression
