"""A specification to its text."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import myokit
from myokit import Name, Number

from chi_pk.model.dependence import static_variables
from chi_pk.model.dynamics import Equations, PythonDynamics
from chi_pk.model.parts import (
    Before,
    Input,
    Level,
    Observation,
    Occasion,
    Parameter,
    Previous,
    Term,
    value_key,
)
from chi_pk.model.prior import Prior
from chi_pk.model.specification import Specification
from chi_pk.model.text.observations import formula_texts, observation_line
from chi_pk.model.text.placeholders import Placeholder
from chi_pk.model.text.population import entry_order
from chi_pk.model.text.prior_calls import prior_text
from chi_pk.model.text.restating import restated
from chi_pk.model.text.settings import setting_lines
from chi_pk.model.text.splitting import fits, split
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import TIME, Expression, balanced, names_in
from chi_pk.symbolic.naming import unused_name
from chi_pk.symbolic.writing import ATOM, COMPARISON, SIGN, Writer, Written, number_text
from chi_pk.syntax import spelt

_WIDTH = 100  # Beyond it, a block gets a line for each row.


class Text(NamedTuple):
    """A model's statements, and the parts that they only name."""

    text: str
    placeholders: dict[str, Placeholder]


def write_model(model: Specification) -> Text:
    """A text that reads back to the same likelihood."""
    return _Page(restated(model)).written()


class _Page:
    def __init__(self, model: Specification):
        self.model = model
        self.description = own = model.dynamics.description or Description({}, {})
        self.writer = Writer(spelt, own.networks, special=self._special)
        self.placeholders: dict[str, Placeholder] = {}
        self.priors = list(model.priors)  # those that are still to be written
        self.unwritten = dict(model.by_name)
        self.variables = {*own.states, *own.derived, *model.observed, *model.individual_names}
        self.variables.update(model.by_name, model.dynamics.outputs)
        self.taken = {*self.variables, *own.covariates, *(each.name for each in model.observations)}
        self.parts: list[str] = []  # the definitions of pieces of large expressions
        self.values = {value_key(each.name): each.name for each in model.observations}

    def written(self) -> Text:
        model, terms = self.model, list(self.model.terms)
        opaque = [*self._dynamics(), *self._networks(terms)]
        blocks = [self._term(term) for term in terms]
        if mixture := model.mixture:
            shares = ", ".join(map(self._text, mixture.probabilities))
            blocks.append(f"{spelt(mixture.name)} ~ mixture({shares})")
        sides = self._of_states()
        declared = []
        for name in list(self.unwritten):
            is_inline = name in sides and sides[name] == Name(name)  # lag(depot) = parameter(1)
            declared.append(f"{name if is_inline else spelt(name)} = {self._parameter(name)}")
            if is_inline:
                del sides[name]
        static, rest = self._equations(sides)
        observations = [self._definition(*pair) for pair in model.observed.items()]
        observations += map(self._observation, model.observations)
        sections = [
            opaque,
            declared,
            blocks,
            [*map(self._prior, self.priors)],
            static,
            rest,
            self.parts,
            observations,
        ]
        text = "\n\n".join("\n".join(section) for section in sections if section)
        return Text(text, self.placeholders)

    def _placeholder(self, wanted: str, part: Placeholder, *arguments: str) -> str:
        plain = "".join(c if c.isprintable() and c not in '"“”' else " " for c in wanted)
        self.placeholders[name := unused_name(plain, self.placeholders)] = part
        return f"placeholder({', '.join([_quoted(name), *arguments])})"

    def _hidden(self, names: Iterable[str]) -> Placeholder:
        """A part with these parameters, and the priors that concern them alone."""
        taken = {name: self.unwritten.pop(name) for name in names if name in self.unwritten}
        priors = [prior for prior in self.priors if taken.keys() >= set(prior.names)]
        self.priors = [prior for prior in self.priors if not taken.keys() >= set(prior.names)]
        return Placeholder(parameters=tuple(taken.values()), priors=tuple(priors))

    def _dynamics(self) -> Iterator[str]:
        if isinstance(dynamics := self.model.dynamics, PythonDynamics):
            yield self._placeholder(type(dynamics.model).__name__, Placeholder(dynamics))
        for event in self.description.events:
            trees = (event.trigger, *event.assignments.values())
            read = {*event.assignments}.union(*map(names_in, trees)) - {TIME}
            own = Description({}, {}, covariates=tuple(sorted(read)), events=(event,))
            yield self._placeholder(f"event {event.name}", Placeholder(equations=own))

    def _networks(self, terms: list[Term]) -> Iterator[str]:
        """Each takes the terms of its weights out of the list."""
        for name, network in self.description.networks.items():
            weights = {key: self.description.parameters[key] for key in network.weight_names(name)}
            own = [term for term in terms if weights.keys() >= set(term.names)]
            terms[:] = [term for term in terms if not weights.keys() >= set(term.names)]
            part = self._hidden([*weights, *(key for term in own for key in term.parameters)])
            equations = Description({}, weights, networks={name: network})
            yield self._placeholder(name, part.changed(equations=equations, terms=tuple(own)))

    def _term(self, term: Term) -> str:
        left = ", ".join(map(spelt, term.names))
        if term.family != "gaussian" or term.own_shifts:
            part = self._hidden(term.parameters).changed(terms=(term,))
            own = term.own_shifts.model if term.own_shifts else term.own
            title = type(own).__name__ if own and term.family != "heterogeneous" else term.family
            return f"{left} ~ {self._placeholder(f'{title} {left}', part)}"
        options = [f"by={spelt(term.by)}"] if term.by else []
        if not term.as_variances:
            return f"{left} ~ random({', '.join([*self._sources(term), *options])})"
        n, names = len(term.names), term.spreads
        entries = [
            self.unwritten.pop(own) if isinstance(own, str) else Parameter("", own, fixed=True)
            for own in names
        ]
        if is_fixed := all(own.fixed for own in entries):
            options.append("fixed=True")
        if prior := self._take_prior(tuple(own.name for own in entries)):
            options.append(f"prior={prior}")
        texts = [
            self._entry(entries[k], 0.0 if k < n else -math.inf, is_fixed) for k in entry_order(n)
        ]
        texts = [] if set(texts) == {"None"} else texts
        whole = f"{left} ~ random({', '.join([*texts, *options])})"
        if len(whole) <= _WIDTH or n == 1 or not texts:
            return whole
        rows = [", ".join(texts[k * (k + 1) // 2 :][: k + 1]) for k in range(n)]
        return f"{left} ~ random(\n" + "".join(f"    {row},\n" for row in (*rows, *options)) + ")"

    def _sources(self, term: Term) -> Iterator[str]:
        """The arguments of a block that is given by its SDs."""
        n, texts = len(term.names), []
        for position, source in enumerate(term.sources):
            text = spelt(source) if isinstance(source, str) else number_text(source)
            if source in term.typical and term.links[position] != "identity":
                text = f"{term.links[position]}({text})"
            for shift in (shift for shift in term.shifts if shift.position == position):
                text += f" + {spelt(shift.parameter)} * {self.writer.text(shift.covariate, SIGN)}"
            texts.append(text)
        lists = {"mean": texts[:n], "sd": texts[n : 2 * n], "correlation": texts[2 * n :]}
        for word, items in (lists | {"link": list(term.links)}).items():
            if items and set(items) != {{"mean": "0", "link": "identity"}.get(word)}:
                yield f"{word}={items[0]}" if len(items) == 1 else f"{word}=[{', '.join(items)}]"

    def _entry(self, own: Parameter, least: float, is_block_fixed: bool) -> str:
        if options := self._options(own.changed(fixed=False), least):
            options += ["fixed=True"] * (own.fixed and not is_block_fixed)
            return _call("parameter", own.value, options)
        text = "None" if own.value is None else number_text(own.value)
        return f"fixed({text})" if own.fixed and not is_block_fixed else text

    def _parameter(self, name: str) -> str:
        own = self.unwritten.pop(name)
        return _call("parameter", own.value, self._options(own, -math.inf))

    def _options(self, own: Parameter, least: float) -> list[str]:
        """A bound that its value has passed, as a fixed one may, is left out."""
        value, options = math.nan if own.value is None else own.value, []
        if (own.lower > least or own.signed) and not value < own.lower:
            options.append(f"lower={number_text(own.lower)}")
        if own.upper < math.inf and not value > own.upper:
            options.append(f"upper={number_text(own.upper)}")
        options += ["fixed=True"] * own.fixed
        if own.unit:
            options.append(f"unit={_quoted(own.unit)}")
        if prior := self._take_prior((own.name,)):
            options.append(f"prior={prior}")
        return options

    def _take_prior(self, names: tuple[str, ...]) -> str | None:
        for position, prior in enumerate(self.priors):
            if prior.names == names and (text := prior_text(prior)):
                del self.priors[position]
                return text
        return None

    def _prior(self, prior: Prior) -> str:
        names = ", ".join(map(spelt, prior.names))
        title = type(prior.density).__name__
        text = prior_text(prior) or self._placeholder(title, Placeholder(priors=(prior,)))
        return f"prior({names if len(prior.names) == 1 else f'[{names}]'}, {text})"

    def _of_states(self) -> dict[str, Expression]:
        """The states' equations, by their left-hand sides."""
        sides: dict[str, Expression] = {}
        for name, state in self.description.states.items():
            start = {} if state.initial == Number(0) else {"init": state.initial}
            trees = {"dot": state.derivative, **start, **state.modifiers}
            sides |= {f"{role}({spelt(name)})": tree for role, tree in trees.items()}
        return sides

    def _equations(self, sides: dict[str, Expression]) -> tuple[list[str], list[str]]:
        """The formulas that come before the first of time or states, and all the rest."""
        own, model = self.description, self.model
        static, first = static_variables(own), list[str]()
        rest = [f"{left} = {self._text(tree)}" for left, tree in sides.items()]
        section = first
        for name, tree in own.derived.items():
            section = section if name in static else rest
            section.append(self._definition(name, tree))
        if isinstance(model.dynamics, Equations):
            rest += self._unread(own)
            rest += setting_lines(model.dynamics)
        return first, rest

    def _unread(self, own: Description) -> Iterator[str]:
        """A text refuses a parameter that nothing reads, which components may have."""
        model = self.model
        read = set[str]().union(*map(names_in, (*own.expressions(), *model.expressions())))
        read.update(each.name for each in model.parameters if each.fixed)
        read.update(*(network.weight_names(name) for name, network in own.networks.items()))
        if unread := [Name(key) for key in own.parameters if key not in read]:
            yield self._definition(self._fresh("unused"), balanced(myokit.Plus, unread))

    def _definition(self, name: str, tree: Expression) -> str:
        return f"{spelt(name)} = {self._text(tree)}"

    def _observation(self, each: Observation) -> str:
        if each.own is None:
            return observation_line(each, self._text)
        bare = each.changed(arguments=(), prediction=None, requires=None)
        arguments = formula_texts(each, self._text)
        call = self._placeholder(type(each.own).__name__, Placeholder(observation=bare), *arguments)
        return f"{spelt(each.name)} ~ {call}"

    def _text(self, tree: Expression) -> str:
        text = self.writer.text(tree)
        return text if fits(tree, text) else self.writer.text(split(tree, self._part))

    def _part(self, tree: Expression) -> str:
        """Define a variable for a part of an expression."""
        name = self._fresh(f"part{len(self.parts) + 1}")
        self.parts.append(f"{name} = {self.writer.text(tree)}")
        return name

    def _fresh(self, wanted: str) -> str:
        self.taken.add(name := unused_name(wanted, self.taken))
        return name

    def _special(self, tree: Expression) -> Written | None:
        """The text of what reads an observed value, or a covariate that is no column."""
        if isinstance(tree, Name):
            return self._key(tree.var())
        if isinstance(tree, myokit.Equal | myokit.NotEqual) and tree[1] in (Number(0), Number(1)):
            if isinstance(own := self._input(tree[0]), Level):
                is_equal = isinstance(tree, myokit.Equal) == bool(tree[1].eval())
                return (
                    f"{spelt(own.column)} {'==' if is_equal else '!='} {_quoted(own.text)}",
                    COMPARISON,
                )
        elif isinstance(tree, myokit.If) and isinstance(tree[0], myokit.NotEqual):
            (flag, zero), own = tree[0], self._input(tree[1])
            pair = (own, self._input(flag)) if zero == Number(0) else None
            name = getattr(own, "observation", "")
            if pair == (Previous(name), Previous(name, exists=True)):
                return f"previous({spelt(name)}, {self.writer.text(tree[2])})", ATOM
        return None

    def _input(self, tree: Expression) -> Input | None:
        return self.model.inputs.get(tree.var()) if isinstance(tree, Name) else None

    def _key(self, key: str) -> Written | None:
        if (name := self.values.get(key)) is not None:
            return f"observed({spelt(name)})" if name in self.variables else spelt(name), ATOM
        match self.model.inputs.get(key):
            case Level(column, text):
                return f"({spelt(column)} == {_quoted(text)})", ATOM
            case Occasion(column):
                return f"occasion({spelt(column)})", ATOM
            case Before(variable):
                return f"before({spelt(variable)})", ATOM
            case Previous(observation, exists):
                value = f"previous({spelt(observation)}, 0)"
                return f"({value} == previous({spelt(observation)}, 1))" if exists else value, ATOM
        return None


def _call(function: str, value: float | None, options: list[str]) -> str:
    return f"{function}({', '.join([*([] if value is None else [number_text(value)]), *options])})"


def _quoted(text: str) -> str:
    return f"'{text}'" if '"' in text else f'"{text}"'
