"""How far each covariate moves the parameters of a typical subject."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import myokit
import numpy as np
import pandas as pd

from chi_pk.arrays import Array
from chi_pk.data.cells import key_of
from chi_pk.data.regimen import Regimen
from chi_pk.data.schedule import Schedule
from chi_pk.library.notation import text_of
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model.dynamics import Equations
from chi_pk.model.parts import Level
from chi_pk.prediction.exposure import MEASURES, Windows, checked_measures, dosing_window
from chi_pk.results.scenarios import Scenarios, in_equations
from chi_pk.results.uncertainty import Uncertainty
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import TIME, Expression, as_number, names_in

COLUMNS = ["parameter", "covariate", "value", "reference", "ratio", "lower", "upper"]
LEVEL = 0.95

# From a batch of θ: by name, its value in each scenario, and the columns that act on it directly.
Results = Callable[[Array], dict[str, tuple[Array, Any]]]


def covariate_ratios(
    uncertainty: Uncertainty,
    reference: Any = None,
    values: Any = None,
    regimen: Regimen | None = None,
    window: Any = None,
    variable: str | None = None,
    measures: Any = MEASURES,
) -> pd.DataFrame:
    """The result of ``Fit.covariate_effects``."""
    fitted, theta = uncertainty.likelihood, uncertainty.theta
    scenarios = Scenarios(fitted.as_written, reference, values)
    changes, typical = scenarios.changes, _Typical(fitted, theta, scenarios)
    if regimen is not None:
        results = typical.exposures(regimen, window, variable, checked_measures(measures))
    elif scenarios.idle:
        raise ValueError(f"The model does not read {scenarios.idle[0]}, so it has no effect.")
    elif window is not None or variable is not None:
        raise ValueError("A window or variable is for exposure, which needs a regimen.")
    else:
        results = typical.parameters

    # An effect that is estimated as 0 shows beside the estimate.
    near, rows = np.vstack([theta, theta + 1e-6 * (theta == 0)]), []
    for parameter, (own, columns) in results(near).items() if changes else ():
        differs: Any = ~np.isclose(own[:, 1:], own[:, :1], rtol=1e-12, atol=0).all(0)
        acting = {key for (key, _), moves in zip(changes, differs, strict=True) if moves}
        acting &= {cause for column in columns for cause in scenarios.causes(column)}
        shown = acting if regimen is None else scenarios.reference
        rows += [
            (parameter, i, *change) for i, change in enumerate(changes, 1) if change[0] in shown
        ]
    if not rows:
        return pd.DataFrame(columns=COLUMNS)

    @np.errstate(all="ignore")
    def ratios(thetas: Array) -> Array:
        found = results(thetas)
        values, usual = np.transpose([found[own][0][:, [i, 0]] for own, i, *_ in rows])
        return np.where(usual == 0, np.nan, values / usual)

    numbers = np.vstack([ratios(theta[None]), uncertainty.ends(ratios, LEVEL)])
    lines = [
        [parameter, key, value, scenarios.reference[key], *own]
        for (parameter, _, key, value), own in zip(rows, numbers.T, strict=True)
    ]
    table = pd.DataFrame(lines, columns=COLUMNS)
    table.attrs |= uncertainty.attrs
    return table


def has_covariates(likelihood: Likelihood) -> bool:
    """Whether the equations or the population model read any."""
    return bool(in_equations(likelihood) or likelihood.covariate_formulas)


class _Typical:
    """The scenarios' subjects without random effects. Of a mixture, all are in one class."""

    def __init__(self, fitted: Likelihood, theta: Array, scenarios: Scenarios):
        self._fitted, self._written, self._scenarios = fitted, fitted.as_written, scenarios
        self._theta = fitted.written_theta(theta[None])
        # The median of heterogeneous parameters needs all subjects.
        some = self._written if fitted.is_heterogeneous else self._written.select(np.zeros(1, int))
        rows = scenarios.subjects[scenarios.population].to_numpy(float)
        self._each = [some.under(covariates=np.tile(row, (some.n_ids, 1))) for row in rows]

    def parameters(self, thetas: Array) -> dict[str, Any]:
        psi, quantities = self._psi(thetas, self._written), self._written.quantities
        moved = {dim for term in quantities.plan.terms if term.effect for dim in term.dims}
        dims = (dim for dim in quantities.shown if dim in moved)
        own = {quantities.dims[dim]: (psi[..., dim], self._scenarios.population) for dim in dims}
        if not in_equations(self._written):
            return own
        return own | _from_equations(self._written, psi, self._scenarios.subjects)

    def exposures(
        self, regimen: Regimen, window: Any, variable: str | None, measures: list[str]
    ) -> Results:
        if not isinstance(regimen, Regimen):
            raise ValueError("regimen must be a Regimen, as in chi.Regimen().dose(100).")
        written, subjects = self._written, self._scenarios.subjects
        subjects = subjects.set_axis(range(1, len(subjects) + 1))
        columns = {
            key_of(column): 1 for column in written.occasions if key_of(column) not in subjects
        }
        if written.study.long_format:  # A further table has them under the model's own names.
            pairs = zip(written.covariate_formulas, self._scenarios.population, strict=True)
            columns |= {key_of(tree.var()): subjects[key] for tree, key in pairs}
        target = written.on(regimen.for_subjects(subjects.assign(**columns))).as_written
        windows = Windows(target, variable, dosing_window("", target.records, window))

        def results(thetas: Array) -> dict[str, Any]:
            psi = windows.variables.psi(
                self._fitted.written_theta(thetas), self._psi(thetas, target)
            )
            found = windows.measure(psi)
            return {name: (found[name], ()) for name in measures}

        return results

    def _psi(self, thetas: Array, target: Likelihood) -> Array:
        """In the columns of a likelihood of these subjects."""
        names, mixture = self._written.submodels.names, target.model.mixture
        thetas = self._fitted.written_theta(thetas)
        psi = np.stack([each.typical(thetas)[:, 0] for each in self._each], axis=1)
        psi = psi[..., [names.index(name) for name in target.submodels.names]]
        if mixture:
            column = target.submodels.names.index(mixture.name)
            psi[..., column] = target.typical(self._theta)[0, 0, column]
        return psi


def _from_equations(likelihood: Likelihood, psi: Array, subjects: pd.DataFrame) -> dict[str, Any]:
    """Each formula's values, in the shape of ψ's first two axes, and the covariates behind it."""
    submodels = likelihood.submodels
    description, labels = submodels.dynamics.description, in_equations(likelihood)
    if description is None:
        return {}
    constants, formulas, behind = _formulas(description, set(labels))
    if not formulas:
        return {}
    outputs = {f"<effect {i}>": as_number(tree) for i, tree in enumerate(formulas.values())}
    static = replace(description, states={}, events=(), derived=constants | outputs)
    n = len(description.parameters)
    everything = submodels.fixed.expand(psi)[..., :n].reshape(-1, n)
    # One subject for each row of the table, with a sample of each formula at time 0.
    once = Schedule.from_time_zero(np.zeros(len(outputs)), np.arange(len(outputs)))
    schedule = Schedule.concatenate([once] * len(subjects))
    columns: list[Any] = [subjects.get(labels.get(name), 0.0) for name in description.covariates]
    for i, level in enumerate(map(likelihood.model.inputs.get, description.covariates)):
        if isinstance(level, Level):
            columns[i] = (columns[i] == level.text).astype(float)
    covariates = np.column_stack(np.broadcast_arrays(*columns)).repeat(len(once.time), axis=0)
    simulator = Equations(static, tuple(outputs)).simulator(
        replace(schedule, covariates=covariates), {}
    )
    values = simulator(everything.reshape(*psi.shape[:2], n)).values.reshape(*psi.shape[:2], -1)
    return {
        # With occasions, the equations read a parameter under another key.
        re.sub(r"<(\S+) now>", r"\1", label): (
            own,
            {labels[cause] for name in names_in(tree) for cause in behind.get(name, ())},
        )
        for (label, tree), own in zip(formulas.items(), values.transpose(2, 0, 1), strict=True)
    }


def _formulas(
    description: Description, direct: set[str]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The constant variables; what covariates act on, by label; and each name's covariates.

    They act on variables that depend on neither states nor time, and, where an equation that
    does names a covariate itself, on its largest part that does not.
    """
    behind = {name: {name} for name in direct}
    changing, constants = {TIME, *description.states}, {}
    for name in (name for name in description.start_order if name in description.derived):
        used = set(names_in(description.derived[name]))
        behind[name] = {cause for own in used for cause in behind.get(own, ())}
        if used & changing:
            changing.add(name)
        else:
            constants[name] = description.derived[name]

    def parts(tree: Expression) -> Iterator[Expression]:
        if not direct & (used := set(names_in(tree))):
            return
        if used & changing:
            for operand in tree:
                yield from parts(operand)
        elif not isinstance(tree, myokit.Name):
            yield tree

    named = [name for name in description.derived if name in constants and behind[name]]
    formulas = {name: myokit.Name(name) for name in named}
    trees = [description.derived[name] for name in description.derived if name in changing]
    for name, state in description.states.items():
        trees.append(state.derivative)
        for kind, tree in {"init": state.initial, **state.modifiers}.items():
            if direct & set(names_in(tree)) and not changing & set(names_in(tree)):
                formulas[f"{kind}({name})"] = tree
    for part in (part for tree in trees for part in parts(tree)):
        formulas[text_of(part, description).removeprefix("-")] = part
    return constants, formulas, behind
