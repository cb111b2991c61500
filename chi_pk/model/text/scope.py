"""What the names in a model's formulas stand for, and the functions that read the data."""

import ast
from collections.abc import Collection

import myokit

from chi_pk.model.parts import Before, Input, Level, Occasion, Previous, value_key
from chi_pk.model.text.foundation import Foundation
from chi_pk.model.text.statements import checked_name, name_of, refuse_keywords
from chi_pk.names import suggestion

COLUMN_T = "<column t>"  # A column `t` is not the time.
_OF_STATES = ("tad", "last_dose")
_DECLARATIONS = {
    "parameter": "x = parameter(1)",
    "random": "eta ~ random(0.1)",
    "mixture": "group ~ mixture(p, 1 - p)",
}


class Scope:
    """Rewrites parsed formulas, so that they hold only keys and the equations' own functions.

    Attributes:
        inputs: The covariates that are worked out from the table, by key.
        lines: The first line that reads each key.
    """

    def __init__(
        self, foundation: Foundation, defined: Collection[str], observations: Collection[str]
    ):
        self._foundation, self._defined, self._observations = foundation, defined, observations
        self.inputs: dict[str, Input] = {}
        self.lines: dict[str, int] = {}
        self._line = 0

    def resolved(self, tree: ast.expr, line: int) -> ast.expr:
        """The formula, rewritten in place. A long sum is a deep tree, so this does not recurse."""
        self._line, root = line, ast.Expr(tree)
        waiting: list[ast.AST] = [root]

        def visited(node: object) -> object:
            if not isinstance(node, ast.expr):
                return node
            node, open_parts = self._changed(node)
            waiting.extend(open_parts)
            return node

        while waiting:
            parent = waiting.pop()
            for field, value in ast.iter_fields(parent):
                if isinstance(value, list):
                    value[:] = map(visited, value)
                elif field != "func":
                    setattr(parent, field, visited(value))
        refuse_keywords(root.value)
        return root.value

    def column(self, name: str, use: str) -> str:
        """The name, if the model gives it no other meaning."""
        key = self._foundation.key(name)
        is_own = key is not None and key not in self._foundation.description.covariates
        if is_own or name in self._defined:
            raise ValueError(f"{use} needs a column of the data, but the model defines {name}")
        return name

    def _changed(self, node: ast.expr) -> tuple[ast.expr, list[ast.AST]]:
        """What takes a node's place, and the nodes whose children are still to be visited."""
        match node:
            case ast.Name(token):
                return node if token == "t" else self._read(self._key(checked_name(token))), []
            case ast.Compare(ast.Name() as column, [test], [ast.Constant(str(text))]):
                return self._level(column, test, text), []
            case ast.Compare(ast.Constant(str(text)), [test], [ast.Name() as column]):
                return self._level(column, test, text), []
            case ast.Call(ast.Name(function)) if function in _DECLARATIONS:
                raise ValueError(f"{function} stands alone, as in {_DECLARATIONS[function]}")
            case ast.Call(ast.Name(function), [ast.Name(state)], []) if function in _OF_STATES:
                node.args = [ast.Name(self._foundation.state(checked_name(state)))]
                return node, []
            case ast.Call(ast.Name("previous"), [ast.Name() as observed, first], []):
                name = self._observation(observed)
                exists = self._input(f"<{name} was observed>", Previous(name, exists=True))
                value = self._input(f"<previous {name}>", Previous(name))
                whole = ast.IfExp(exists, value, first)
                whole.orelse, open_parts = self._changed(first)
                return whole, open_parts
            case ast.Call(ast.Name("previous")):
                raise ValueError("previous takes an observation's name and a first value")
            case ast.Call(ast.Name("observed"), [ast.Name() as observed], []):
                return self._read(value_key(self._observation(observed))), []
            case ast.Call(ast.Name("occasion"), [ast.Name() as column], []):
                name = self.column(name_of(column, "a column"), "occasion")
                return self._input(f"<occasion in {name}>", Occasion(name)), []
            case ast.Call(ast.Name("before"), [ast.Name(token)], []):
                before = Before(self._key(checked_name(token)))
                return self._input(before.key, before), []
            case ast.Call(ast.Name("observed" | "occasion" | "before" as function)):
                raise ValueError(f"{function} takes one name")
        return node, [node]

    def _key(self, name: str) -> str:
        if name in self._defined:
            return name
        if (key := self._foundation.key(name)) is not None:
            return key
        return value_key(name) if name in self._observations else COLUMN_T if name == "t" else name

    def _read(self, key: str) -> ast.Name:
        self.lines.setdefault(key, self._line)
        return ast.Name(key)

    def _input(self, key: str, meaning: Input) -> ast.Name:
        self.inputs[key] = meaning
        return self._read(key)

    def _level(self, column: ast.Name, test: ast.cmpop, text: str) -> ast.expr:
        if not isinstance(test, ast.Eq | ast.NotEq):
            raise ValueError(f"text such as {text!r} is compared only with == and !=")
        name = self.column(name_of(column, "a column"), "a comparison with text")
        is_level = self._input(f"<{name} is {text}>", Level(name, text))
        return ast.Compare(is_level, [ast.Eq()], [ast.Constant(float(isinstance(test, ast.Eq)))])

    def _observation(self, tree: ast.Name) -> str:
        if (name := name_of(tree, "an observation")) not in self._observations:
            raise ValueError(f"{name} is no observation.{suggestion(name, self._observations)}")
        return name


COLUMNS = {COLUMN_T: myokit.Name("t")}
