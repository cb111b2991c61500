"""The values of a control stream's variables as the formulas of a model's text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from myokit import Name, Number

from chi_pk.model.parts import Before
from chi_pk.nonmem.algebra import changed, depth_of
from chi_pk.nonmem.naming import Identifiers
from chi_pk.nonmem.records import Line
from chi_pk.nonmem.variables import Variables
from chi_pk.symbolic.expressions import Expression
from chi_pk.symbolic.writing import Writer

_DEEPEST = 14  # of a formula that is written into the one that reads it


class Printer:
    """A variable's last value has its name. Earlier ones are written out, or else numbered.

    Attributes:
        names: By key, those of the values that have a statement.
    """

    def __init__(
        self,
        variables: Variables,
        roots: Iterable[Expression],
        shown: Mapping[str, str],
        known: Mapping[str, Expression],
        identifiers: Identifiers,
    ):
        """``shown`` names some keys, and ``known`` has the numbers that stand for some names."""
        self._variables, self._known, self._trees = variables, dict(known), dict[str, Expression]()
        roots = list(roots)
        read = variables.read_by(*roots, *map(Name, shown))
        keys = sorted(read & variables.formulas.keys(), key=list(variables.origins).index)
        kept = {*shown, *filter(None, map(Before.variable_of, read))}
        trees = (*roots, *(variables.formulas[key] for key in keys))
        uses = Counter(node.var() for tree in trees for node in tree.walk(Name))
        for key in variables.in_order(map(Name, keys)):
            if key in variables.formulas:
                tree = self._written_out(variables.formulas[key])
                is_small = isinstance(tree, Name | Number) or (
                    uses[key] < 2 and depth_of(tree) <= _DEEPEST
                )
                (self._known if is_small and key not in kept else self._trees)[key] = tree
        self.names = {
            key: shown.get(key) or identifiers.fresh(variables.origins[key].name)
            for key in keys
            if key in self._trees
        }
        self._writer = Writer(self._spelt)

    def text(self, tree: Expression) -> str:
        return self._writer.text(self._written_out(tree))

    def definitions(self) -> Iterator[Line]:
        """In the order of the code."""
        for key, name in self.names.items():
            text = f"{name} = {self._writer.text(self._trees[key])}"
            yield self._variables.origins[key].line._replace(code=text)

    def _written_out(self, tree: Expression) -> Expression:
        return changed(
            tree, lambda own: self._known.get(own.var()) if isinstance(own, Name) else None
        )

    def _spelt(self, key: str) -> str:
        earlier = Before.variable_of(key)
        return f"before({self._spelt(earlier)})" if earlier else self.names.get(key, key)
