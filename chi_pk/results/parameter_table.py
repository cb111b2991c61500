"""A fit's parameters on the scales that readers expect."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import myokit
import numpy as np
import pandas as pd

from chi_pk.arrays import Seed
from chi_pk.diagnostics.intervals import check_level
from chi_pk.likelihood.quantities import CENTRES, SPREADS
from chi_pk.model.model import Model
from chi_pk.results.estimates import Estimates
from chi_pk.results.weight_names import weight_names
from chi_pk.symbolic.expressions import Expression, names_in

ERRORS = ["se", "rse", "lower", "upper"]
VARIABILITY = ["sd", "cv", "cv_lower", "cv_upper", "correlation", "shrinkage"]


@np.errstate(all="ignore")
def parameter_table(fit: Estimates, errors: pd.DataFrame | None) -> pd.DataFrame:
    """The result of ``Fit.parameter_table``. ``errors`` is a table such as that of ``infer``."""
    model, quantities, n = fit.likelihood.model, fit.likelihood.quantities, len(fit.theta)
    values, sources = quantities.of_sources(fit.theta), quantities.with_fixed(fit.theta)
    shrinkage, weights, exponents = fit.shrinkage, weight_names(model), _exponents(model)
    rows: dict[str, dict[str, Any]] = {}
    units = fit.units
    for index in [*quantities.order, *range(n, len(values))]:
        role, label = quantities.roles[index], quantities.source_labels[index]
        is_omega, dim = role.kind in (*SPREADS, "correlation"), role.dims[0]
        is_left_out = is_omega and fit.task.settings.method.is_naive and index >= n
        if label is None or is_left_out or quantities.dims[dim] in weights:
            continue
        rows[label] = row = {"estimate": values[index], "fixed": index >= n}
        if role.kind == "correlation":
            row["correlation"] = sources[index]
        elif is_omega:
            row |= {"sd": abs(sources[index]), "shrinkage": shrinkage.get(quantities.dims[dim])}
            if quantities.scale_of(dim) == "log" or quantities.effect_name(dim) in exponents:
                row["cv"] = _cv(values[index])
        elif role.kind in CENTRES or not model.from_components:
            row["unit"] = units.get(label, "")
    for name, own in model.shared.items():
        if own.fixed and name not in weights:
            rows[name] = {"estimate": own.value, "unit": units.get(name, ""), "fixed": True}

    columns = ["estimate", "unit", *ERRORS, *VARIABILITY, "fixed"]
    table = pd.DataFrame(list(rows.values()), list(rows), columns).rename_axis("parameter")
    table = table.astype(dict.fromkeys([*ERRORS, *VARIABILITY], float))
    table["unit"] = [row.get("unit", "") for row in rows.values()]
    if errors is not None:
        table[ERRORS] = errors[ERRORS].reindex(table.index)
        table.attrs = errors.attrs
    for end in ("lower", "upper"):
        table[f"cv_{end}"] = _cv(table[end]).where(table["cv"].notna())
    return table


def errors_by(fit: Estimates, uncertainty: Any, level: float, seed: Seed) -> pd.DataFrame | None:
    """``ERRORS`` of the free parameters, by a method of ``infer`` or from a bootstrap's table."""
    check_level(level)
    if isinstance(uncertainty, pd.DataFrame):
        return _of_replicates(fit, uncertainty, level)
    if uncertainty is None or not len(fit.theta):
        return None
    if not isinstance(uncertainty, str):
        raise ValueError("uncertainty must be a method of infer, a bootstrap's table or None.")
    if not fit.likelihood.gaussian:
        message = "This population model has no standard errors. Give a bootstrap's table."
        warnings.warn(message, UserWarning, stacklevel=3)
        return None
    return fit.infer(uncertainty, level, seed=seed)


def _of_replicates(fit: Estimates, replicates: pd.DataFrame, level: float) -> pd.DataFrame:
    estimates = parameter_table(fit, None).query("not fixed")["estimate"]
    if missing := [name for name in (*estimates.index, "converged") if name not in replicates]:
        raise ValueError(f"The table has no column {missing[0]!r}. Give one of Fit.bootstrap.")
    values = replicates.loc[replicates["converged"].eq(True), estimates.index].astype(float)
    if len(values) < 2:
        raise ValueError("Fewer than two of the bootstrap's replicates converged.")
    if n_left_out := len(replicates) - len(values):
        message = (
            f"{n_left_out} of {len(replicates)} replicates did not converge, and are left out."
        )
        warnings.warn(message, UserWarning, stacklevel=4)
    se, ends = values.std(), values.quantile([(1 - level) / 2, (1 + level) / 2]).to_numpy()
    errors = pd.DataFrame(dict(zip(ERRORS, [se, 100 * se / estimates.abs(), *ends], strict=True)))
    unidentified = values.isna().sum()
    errors.attrs = {
        "n_left_out": n_left_out,
        "n_unidentified": unidentified[unidentified > 0].to_dict(),
    }
    return errors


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
