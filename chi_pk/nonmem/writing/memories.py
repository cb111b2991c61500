"""States that only ``after(x)`` changes, as variables that NM-TRAN keeps between records."""

from collections.abc import Mapping
from dataclasses import replace

from myokit import Name, Number

from chi_pk.model.dependence import is_name, of_states
from chi_pk.nonmem.writing.code import Block, Names, formula, refuse, verbatim
from chi_pk.nonmem.writing.dataset import Dataset
from chi_pk.symbolic.description import AFTER, Description
from chi_pk.symbolic.expressions import TIME, Expression, reached


class Memories:
    """Those that the dynamics read are kept by ``$PK``, and the others by ``$ERROR``.

    Attributes:
        equations: With a formula in place of each such state.
        early: The keys of those of ``$PK``.
        late: The leaves that only ``$ERROR`` knows.
    """

    def __init__(self, own: Description, data: Dataset, names: Names):
        self._data = data
        self._updates = {
            n: s.modifiers[AFTER] for n, s in own.states.items() if AFTER in s.modifiers
        }
        self._kept = {name: names.fresh(name, "_KEPT") for name in self._updates}
        states, derived = dict(own.states), dict(own.derived)
        for k, (name, state) in enumerate(own.states.items(), 1):
            if name in self._kept:
                if states.pop(name).derivative != Number(0) or (data.frame["CMT"].abs() == k).any():
                    refuse(f"after({name}) of a state that changes in any other way")
                text, kept = "a if first == 1 else b", verbatim(self._kept[name])
                derived[name] = formula(text, first=data.opens(), a=state.initial, b=kept)
        leaves = reached([*derived.values(), *of_states(own)], {})
        leaves -= {*derived, *states, *own.covariates, *own.parameters, TIME}
        self.equations = replace(
            own, states=states, derived=derived, covariates=(*own.covariates, *leaves)
        )
        causes = {n: tree for n, tree in self._updates.items() if not is_name(tree, states)}
        self.early = reached(of_states(self.equations), {**derived, **causes}) & self._kept.keys()
        self.late = {verbatim(own).var() for n, own in self._kept.items() if n not in self.early}
        for name in self.early & causes.keys():
            if not reached([causes[name]], derived).isdisjoint(states):
                refuse(f"after({name}), which both reads a formula of the states and acts on them")

    def open(self, pk: Block, error: Block, amounts: Mapping[str, str]) -> None:
        """The statements that come first in each block."""
        follows = self._data.frame["ENDS"].shift(fill_value=True).to_numpy()
        for name, kept in self._kept.items():
            lines = [f"IF (NEWIND < 2) {kept} = 0"]
            if name in self.early and is_name(self._updates[name], amounts):
                amount = amounts[self._updates.pop(name).var()]  # In $PK it is the last record's.
                if follows.all():
                    lines = [f"{kept} = {amount}"]
                else:
                    flag = self._data.add("AFTER OWN RECORD", follows)
                    lines.append(f"{kept} = {flag} * {amount} + (1 - {flag}) * {kept}")
            (pk if name in self.early else error).lines[:0] = lines

    def close(self, pk: Block, error: Block) -> None:
        """Those that come last. A record that was added to the table's changes nothing."""
        error.define(self._updates)
        for name, tree in self._updates.items():
            if not (ends := self._data.frame["ENDS"]).all():
                flag = verbatim(self._data.add("OWN RECORD", ends.to_numpy()))
                tree = formula("a if flag == 1 else b", flag=flag, a=tree, b=Name(name))
            (pk if name in self.early else error).assign(self._kept[name], tree)

    @property
    def trees(self) -> list[Expression]:
        """All that they read, and themselves."""
        return [*map(Name, self._kept), *self._updates.values()]
