"""A model's text to its specification. The text is parsed, never executed."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from chi_pk.model.carrying import carried
from chi_pk.model.dependence import of_states
from chi_pk.model.dynamics import Dynamics, Equations, PythonDynamics
from chi_pk.model.parts import Before, Level, Mixture, Parameter, value_key
from chi_pk.model.prior import Prior
from chi_pk.model.specification import Specification
from chi_pk.model.text import checks
from chi_pk.model.text.observations import with_formulas
from chi_pk.model.text.outline import Outline
from chi_pk.model.text.placeholders import Placeholder
from chi_pk.model.text.prior_calls import read_prior
from chi_pk.model.text.python_dynamics import on_python
from chi_pk.model.text.scope import COLUMN_T, COLUMNS, Scope
from chi_pk.model.text.settings import equations_with
from chi_pk.model.text.statements import (
    SOURCE,
    Call,
    is_call,
    items_of,
    line,
    name_of,
)
from chi_pk.symbolic import description as equations
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.equations import Statement, described, expression_of
from chi_pk.symbolic.expressions import Expression, names_in, reached, substituted

_POPULATION = ("random", "prior", "placeholder")


def read_model(
    text: str, dynamics: Dynamics | None, placeholders: Mapping[str, Placeholder]
) -> Specification:
    """The model, or a ``ValueError`` that names the line and the symbol."""
    outline = Outline(text, dynamics, placeholders)
    model = _Reader(outline).specification()
    if not model.observations:
        raise ValueError("The model observes nothing. Add a line such as y ~ normal(conc, 0.1).")
    if isinstance(outline.dynamics, PythonDynamics):
        model = on_python(model, outline.dynamics, outline.lines, outline.observed_on)
    checks.check_model(model, outline.lines, outline.observed_on)
    if isinstance(dynamics, Equations):
        checks.check_spelling(model, outline.lines, outline.foundation.constants)
    return model


class _Reader:
    def __init__(self, outline: Outline):
        self.outline, self.foundation = outline, outline.foundation
        self.population = outline.population
        outputs = outline.dynamics.outputs if isinstance(outline.dynamics, PythonDynamics) else ()
        self.scope = Scope(self.foundation, {*outline.lines, *outputs}, outline.observed_on)
        self.hidden = [part.equations for part in outline.parts if part.equations]

    def specification(self) -> Specification:
        outline, population = self.outline, self.population
        for call in outline.calls:
            with line(call.line):
                self._add_late(call)
        whole = self._whole()
        trees = {
            number: {place: whole.derived[_key(number, place)] for place in places}
            for number, places in outline.arguments.items()
        }
        observations = (
            with_formulas(bare, trees[outline.observed_on[bare.name]])
            for bare in outline.observations
        )
        mixture = None
        if drawn := outline.mixture:
            mixture = Mixture(drawn.names[0], tuple(trees[drawn.line].values()))
        description, observed = self._parted(whole)
        description = self._with_carried(description)
        before = outline.dynamics if isinstance(outline.dynamics, Equations) else None
        settings = [call for call in outline.calls if call.function not in _POPULATION]
        unseen = [Parameter(key) for key in self.foundation.weights]
        unseen += [own for part in outline.parts for own in part.parameters]
        parameters = (*population.declared.values(), *unseen, *population.omegas)
        return Specification(
            equations_with(description, before, settings, self.foundation.state),
            tuple(observations),
            parameters,
            tuple(population.terms),
            mixture,
            population.priors(parameters),
            dict(sorted(self.scope.inputs.items())),
            observed,
        )

    def _with_carried(self, description: Description) -> Description:
        """Give each ``before`` its formulas, and the equations the columns that only it reads."""
        inputs, columns = self.scope.inputs, set(description.covariates)
        for key, own in list(inputs.items()):
            if isinstance(own, Before):
                with line(self.scope.lines[key]):
                    inputs[key], read = carried(own.variable, description.derived)
                    for name in sorted(read - description.derived.keys()):
                        if name in self.outline.lines or (name[0] == "<" and name not in columns):
                            raise ValueError(
                                f"before({own.variable}) may rest on the data's columns, but not "
                                f"on {name.strip('<>')}"
                            )
                        columns.add(self.scope.column(name, "before"))
        if len(columns) == len(description.covariates):
            return description
        return replace(description, covariates=tuple(sorted(columns)))

    def _add_late(self, call: Call) -> None:
        """The calls that need all parameters to be declared."""
        if call.function == "random":
            self.population.add_block(call, lambda tree: self._covariate(tree, call.line))
            if by := self.population.terms[-1].by:
                self.scope.column(by, "by")
        elif call.function == "placeholder":
            self.population.terms += self.outline.handed_in(call)[1].terms
        elif call.function == "prior":
            given = call.bound(["parameters", "distribution"])
            names = tuple(name_of(own, "a parameter") for own in items_of(given.get("parameters")))
            if not names or (tree := given.get("distribution")) is None:
                raise ValueError("prior takes parameters and then a distribution")
            if is_call(tree, "placeholder"):
                prior = self._own_prior(Call.of(call.line, tree), names)
            else:
                prior = read_prior(names, tree)
            self.population.add_prior(call.line, prior)

    def _own_prior(self, call: Call, names: tuple[str, ...]) -> Prior:
        name, part = self.outline.handed_in(call)
        priors = part.priors
        if len(priors) != 1 or len(priors[0].names) != len(names):
            raise ValueError(f"the placeholder {name!r} is no prior on {len(names)} parameters")
        return priors[0].changed(names=names)

    def _covariate(self, tree: ast.expr, number: int) -> Expression:
        covariate = substituted(expression_of(self.scope.resolved(tree, number)), COLUMNS)
        for name in names_in(covariate):
            self.scope.column(name, "a slope")
            if name[0] == "<" and not isinstance(self.scope.inputs.get(name), Level):
                raise ValueError(f"a slope needs a column of the data, not {name.strip('<>')}")
        return covariate

    def _statements(self) -> list[Statement]:
        """All equations and formulas, with the arguments as variables."""
        statements = list(self.foundation.states())
        for statement, typed in self.outline.formulas:
            with line(statement.line):
                tree = statement.tree
                if isinstance(tree, ast.expr):
                    tree = self.scope.resolved(tree, statement.line)
                if statement.role == "init" and (size := self.foundation.size_of(typed)):
                    if isinstance(tree, ast.Call) and is_call(tree, "steady_state") and tree.args:
                        tree.args[0] = ast.BinOp(tree.args[0], ast.Mult(), size)
                    else:
                        tree = ast.BinOp(tree, ast.Mult(), size)
            statements.append(statement._replace(tree=tree))
        for number, trees in self.outline.arguments.items():
            with line(number):
                for place, tree in trees.items():
                    resolved = self.scope.resolved(tree, number)
                    statements.append(Statement(number, "", _key(number, place), resolved))
        return statements + list(self.foundation.variables(set(self.scope.lines)))

    def _whole(self) -> Description:
        """All formulas, in which every name that they do not define is a parameter."""
        networks = [*self.foundation.description.networks.items()]
        networks += [pair for own in self.hidden for pair in own.networks.items()]
        whole = described(self._statements(), (), tuple(networks), SOURCE)
        if COLUMN_T not in whole.parameters:
            return whole
        parameters = {"t" if key == COLUMN_T else key: own for key, own in whole.parameters.items()}
        fields = whole.mapped(lambda tree: substituted(tree, COLUMNS))
        return replace(whole, parameters=parameters, **fields)

    def _parted(self, whole: Description) -> tuple[Description, dict[str, Expression]]:
        """The dynamics, and the formulas of observed values. The arguments are in neither."""
        outline, base, read_on = self.outline, self.foundation, self.scope.lines
        arguments = {_key(n, place) for n, places in outline.arguments.items() for place in places}
        of_values = {value_key(name) for name in outline.observed_on}
        for name in whole.start_order:
            if name in whole.derived and not of_values.isdisjoint(names_in(whole.derived[name])):
                of_values.add(name)
        checks.check_states(whole.states, of_values, read_on)
        derived = {name: tree for name, tree in whole.derived.items() if name not in arguments}
        observed = {name: derived.pop(name) for name in list(derived) if name in of_values}

        sources = {name for term in self.population.terms for name in term.parameters}
        errors = {own.name for each in outline.observations for own in each.error_parameters}
        checks.check_outside(sources, whole.parameters, read_on)
        checks.check_outside(errors, reached([*derived.values(), *of_states(whole)], {}), read_on)
        names = [*self.population.declared, *outline.effects]
        names += outline.mixture.names if outline.mixture else ()
        outside = sources | errors
        parameters = {name: equations.Parameter(name) for name in names if name not in outside}
        for weights in (base.weights, *(own.parameters for own in self.hidden)):
            parameters.update(weights)

        read = {*whole.parameters, *(name for own in self.hidden for name in own.covariates)}
        read.update(key for key in base.description.covariates if base.key(key) == key)
        columns = read - {*outline.lines, *of_values, *parameters, *whole.states, *derived}
        fields = base.fields({*whole.states, *derived, *parameters})
        fields["events"] += tuple(event for own in self.hidden for event in own.events)
        fields |= {"derived": derived, "parameters": parameters}
        return replace(whole, covariates=tuple(sorted(columns)), **fields), observed


def _key(number: int, place: int | str) -> str:
    """Of the variable that holds an argument on a line."""
    return f"<argument {place} on line {number}>"
