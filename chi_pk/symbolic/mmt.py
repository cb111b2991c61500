"""A Myokit model, or its ``.mmt`` file, as a description. A file's script is never run."""

import math
import os
import re
from pathlib import Path

import myokit
from myokit import Divide, Floor, Minus, Multiply, Name, Number, Plus

from chi_pk.symbolic.description import Description, State
from chi_pk.symbolic.expressions import OPERATORS, TIME, Expression, Min, balanced
from chi_pk.symbolic.naming import ordered_parameters, start_key, unit_texts
from chi_pk.symbolic.sbml.functions import ZERO, apply

MAX_CHARACTERS = 2_000_000
MAX_TERMS = 200_000  # names and numbers, with the file's functions expanded
MAX_DEPTH = 200
MAX_PROTOCOL_EVENTS = 1000

_PROSE = re.compile(r'""".*?"""|[#:][^\n"]*|^\[\[script\]\].*|\\[ \t]*\n', re.DOTALL | re.MULTILINE)
_TOKEN = re.compile(r"[\w.]+[ \t]*\(?|[()\n]")


def read_mmt(source: str | os.PathLike[str] | myokit.Model) -> Description:
    """Read a model. A file's protocol drives the variable that is bound to ``pace``."""
    where = "The Myokit model" if isinstance(source, myokit.Model) else os.fspath(source)
    try:
        if isinstance(source, myokit.Model):
            source.validate()
            return _described(source, None)
        return _described(*_parse(Path(source)))
    except (myokit.MyokitError, ValueError) as error:
        raise ValueError(f"{where}: {str(error).strip()}") from None
    except RecursionError:
        raise ValueError(f"{where}: A formula is nested too deeply. Split it.") from None


def _parse(path: Path) -> tuple[myokit.Model, myokit.Protocol | None]:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"The file is longer than the limit of {MAX_CHARACTERS} characters.")
    _check_expansion(text)
    model, protocol, _ = myokit.parse(text)
    if model is None:
        raise ValueError("The file has no [[model]] section.")
    return model, protocol


def _check_expansion(text: str) -> None:
    """Myokit expands functions while it parses, so bound their size beforehand."""
    sizes: dict[str, int] = {}  # of the functions' bodies
    total, head = 0, ""
    calls = [[1, 0]]  # per open bracket: the size of the function called, and the terms so far
    for token in _TOKEN.findall(_PROSE.sub("", text) + "\n"):
        head = head or token
        if token.endswith("("):
            calls.append([sizes.get(token.rstrip("( \t"), 1), 0])
        elif token == ")" and len(calls) > 1:
            size, terms = calls.pop()
            calls[-1][1] += size * max(terms, 1)
        elif token == "\n" and len(calls) == 1:
            if head.endswith("(") and not re.fullmatch(r"dot\s*\(", head):
                sizes[head.rstrip("( \t")] = calls[0][1]
            total, head, calls = total + calls[0][1], "", [[1, 0]]
        else:
            calls[-1][1] += 1
        if total + calls[-1][1] > MAX_TERMS:
            raise ValueError(f"The formulas expand beyond the limit of {MAX_TERMS} terms.")


def _described(model: myokit.Model, protocol: myokit.Protocol | None) -> Description:
    states, derived, starts, constants = {}, {}, {}, {}
    variables = list(model.variables(deep=True))
    rates_used = {rate.var() for each in variables for rate in _rates_in(each.rhs())}
    for variable in variables:
        key = variable.qname()
        if variable.binding() == "time":
            derived[key] = Name(TIME)
        elif variable.binding() == "pace":
            derived[key] = _paced(protocol.events() if protocol else [])
        elif variable.is_state():
            derivative, start = _translated(variable.rhs()), variable.initial_value()
            if variable in rates_used:
                derived[f"dot({key})"] = derivative
            if start.is_literal():
                starts[key] = float(start.eval())
            initial = Name(start_key(key)) if key in starts else _translated(start)
            states[key] = State(derivative, initial)
        elif variable.is_literal():
            constants[key] = float(variable.rhs().eval())
        else:
            derived[key] = _translated(variable.rhs())
    units = {TIME: model.time().unit(), **{each.qname(): each.unit() for each in variables}}
    parameters = ordered_parameters(starts, constants)
    return Description(dict(sorted(states.items())), parameters, derived, units=unit_texts(units))


def _rates_in(tree: Expression) -> list[myokit.Derivative]:
    return [name for name in tree.references() if isinstance(name, myokit.Derivative)]


def _translated(tree: Expression, depth: int = 0) -> Expression:
    if depth > MAX_DEPTH:
        raise ValueError(f"A formula is nested beyond the limit of {MAX_DEPTH}. Split it.")
    if isinstance(tree, Number):
        return Number(tree.eval())
    if isinstance(tree, Name):
        return Name(tree.var().qname())
    if isinstance(tree, myokit.Derivative):
        return Name(f"dot({tree.var().qname()})")
    operands = [_translated(operand, depth + 1) for operand in tree]
    if isinstance(tree, myokit.PrefixPlus):
        return operands[0]
    if isinstance(tree, myokit.Piecewise):
        pieces = zip(operands[1::2], operands[:-1:2], strict=True)
        return apply("piecewise", [*(part for piece in pieces for part in piece), operands[-1]])
    if isinstance(tree, myokit.Log) and len(operands) == 2:
        return apply("log", operands[::-1])
    if isinstance(tree, myokit.Quotient | myokit.Remainder):
        a, b = operands
        quotient = Floor(Divide(a, b))  # Myokit rounds down, where MathML rounds towards 0.
        return quotient if isinstance(tree, myokit.Quotient) else Minus(a, Multiply(b, quotient))
    if type(tree).__name__ not in OPERATORS:
        raise ValueError(f"The expression {tree.code()} is not supported.")
    return type(tree)(*operands)


def _paced(events: list[myokit.ProtocolEvent]) -> Expression:
    """A protocol's level over time. As in Myokit, a pulse ends when another starts."""
    if len(events) > MAX_PROTOCOL_EVENTS:
        raise ValueError(f"The protocol has more than the limit of {MAX_PROTOCOL_EVENTS} events.")
    time, levels, pairs = Name(TIME), [], 0
    spans = [(event.start(), _end(event), _latest_start(event)) for event in events]
    for event, (first, end, start) in zip(events, spans, strict=True):
        conditions = [
            myokit.MoreEqual(time, Number(first)),
            myokit.Less(time, Plus(start, Number(event.duration()))),
        ]
        for other_first, other_end, other in spans:
            if other is not start and other_first < end and first < other_end:
                waiting = myokit.Less(time, Number(other_first))
                conditions.append(myokit.Or(waiting, myokit.LessEqual(other, start)))
                pairs += 1
        if pairs > MAX_PROTOCOL_EVENTS:
            raise ValueError(f"Protocol events overlap beyond the limit of {MAX_PROTOCOL_EVENTS}.")
        levels.append(myokit.If(apply("and", conditions), Number(event.level()), ZERO))
    return balanced(Plus, levels) if levels else ZERO


def _end(event: myokit.ProtocolEvent) -> float:
    if event.period() and not event.multiplier():
        return math.inf
    return event.start() + event.period() * max(event.multiplier() - 1, 0) + event.duration()


def _latest_start(event: myokit.ProtocolEvent) -> Expression:
    first, period = Number(event.start()), Number(event.period())
    if not event.period():
        return first
    count = Floor(Divide(Minus(Name(TIME), first), period))
    if event.multiplier():
        count = Min(count, Number(event.multiplier() - 1))
    return Plus(first, Multiply(count, period))
