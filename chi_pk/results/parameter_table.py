"""A fit's parameters on the scales that readers expect."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import myokit
import numpy as np
import pandas as pd

from chi_pk.arrays import Array, Seed
from chi_pk.diagnostics.intervals import check_level
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.likelihood.quantities import SPREADS
from chi_pk.model.model import Model
from chi_pk.results.derived import population_values
from chi_pk.results.estimates import Estimates
from chi_pk.results.uncertainty import uncertainty_of
from chi_pk.results.units import units_of
from chi_pk.symbolic.expressions import Expression, names_in

ERRORS = ["se", "rse", "lower", "upper"]
VARIABILITY = ["sd", "cv", "cv_lower", "cv_upper", "correlation", "shrinkage"]


def parameter_table(fit: Estimates, errors: pd.DataFrame | None) -> pd.DataFrame:
    """The result of ``Fit.parameter_table``. ``errors`` is a table such as that of ``infer``."""
    table = described(fit.likelihood, fit.theta[None], errors, fit.individuals.all_shrinkage())
    is_held = table["fixed"] & table[["sd", "correlation"]].notna().any(axis=1)
    return table[~is_held] if fit.task.settings.method.is_naive else table


@np.errstate(all="ignore")
def described(
    likelihood: Likelihood,
    thetas: Array,
    errors: pd.DataFrame | None,
    shrinkage: Mapping[str, float],
) -> pd.DataFrame:
    """The parameter table of the medians over some θ. ``shrinkage`` is by the variances' names."""
    model, quantities = likelihood.model, likelihood.quantities
    units, exponents, sources = units_of(model), _exponents(model), quantities.with_fixed(thetas)
    places = {label: index for index, label in enumerate(quantities.source_labels)}
    rows: dict[str, dict[str, Any]] = {}
    for label, values in population_values(likelihood, thetas).items():
        index, value = places.get(label), np.median(values)
        row = {"estimate": value, "unit": "", "fixed": index is None or index >= thetas.shape[1]}
        role = None if index is None else quantities.roles[index]
        if role is None or role.kind not in (*SPREADS, "correlation"):
            row["unit"] = units.get(label, "")
        elif role.kind == "correlation":
            row["correlation"] = np.median(sources[:, index])
        else:
            row |= {"sd": np.sqrt(value), "shrinkage": shrinkage.get(label)}
            dim = role.dims[0]
            if quantities.scale_of(dim) == "log" or quantities.effect_name(dim) in exponents:
                row["cv"] = _cv(value)
        rows[label] = row

    columns = ["estimate", "unit", *ERRORS, *VARIABILITY, "fixed"]
    table = pd.DataFrame(list(rows.values()), list(rows), columns).rename_axis("parameter")
    table = table.astype(dict.fromkeys([*ERRORS, *VARIABILITY], float))
    if errors is not None:
        table[ERRORS] = errors[ERRORS].reindex(table.index)
        table.attrs = errors.attrs
    for end in ("lower", "upper"):
        table[f"cv_{end}"] = _cv(table[end]).where(table["cv"].notna())
    return table.rename(index=quantities.title)


def errors_by(fit: Estimates, uncertainty: Any, level: float, seed: Seed) -> pd.DataFrame | None:
    """``ERRORS`` of the free parameters, by a method of ``infer`` or from a bootstrap's table."""
    check_level(level)
    if not isinstance(uncertainty, str) or not len(fit.theta):
        quantities, known = fit.likelihood.quantities, uncertainty_of(fit, uncertainty, whole=False)
        return known.table(quantities.of, quantities.labels, level)
    if not fit.likelihood.gaussian:
        message = "This population model has no standard errors. Give a bootstrap's table."
        warnings.warn(message, UserWarning, stacklevel=3)
        return None
    return fit.infer(uncertainty, level, seed=seed)


def _cv(variance: Any) -> Any:
    """In per cent, of a log-normal variable with this variance of its logarithm."""
    return 100 * np.sqrt(np.expm1(variance))


def _exponents(model: Model) -> set[str]:
    """The names that a text reads only as terms in ``exp(...)``, such as a κ beside an η."""
    if model.from_components or (description := model.dynamics.description) is None:
        return set()
    trees = [*description.expressions(), *model.expressions()]
    powers = (node[0] for tree in trees for node in tree.walk(myokit.Exp))
    within = Counter(name for power in powers for name in _added(power))
    uses = Counter(name for tree in trees for name in names_in(tree))
    return {name for name in within if uses[name] == 1}


def _added(tree: Expression) -> Iterator[str]:
    if isinstance(tree, myokit.Name):
        yield tree.var()
    elif isinstance(tree, myokit.Plus | myokit.Minus | myokit.PrefixMinus):
        for operand in tree:
            yield from _added(operand)
