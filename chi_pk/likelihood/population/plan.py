"""A population model with its nesting taken out: a list of terms that point into θ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, NamedTuple

from chi_pk.model.links import Link
from chi_pk.model.parts import Family


class Effect(NamedTuple):
    """A covariate model that acts on the first ``n_kinds * n_dim`` parameters of a term."""

    model: Any
    sources: Sequence[int]
    columns: Sequence[int]
    n_kinds: int
    # If the model is linear: the position in the term, and the column, that each β belongs to.
    targets: list[tuple[int, int]] | None


@dataclass
class Term:
    """The dimensions that follow one simple model. They need not be consecutive or in order.

    ``sources`` says where each of the simple model's parameters comes from: an index into θ
    followed by ``Plan.constants``. Several may point at one θ. A Gaussian term has its means,
    then its SDs, then any correlations in the order of ``np.triu_indices(n_dim, 1)``.
    """

    family: Family
    dims: Sequence[int]
    sources: Sequence[int]
    links: Sequence[type[Link]] = ()  # of a Gaussian term, for each dimension
    centred: bool = True
    model: Any = None  # The user's object, if the family is "own".
    columns: Sequence[int] = ()  # The covariates that object takes.
    effect: Effect | None = None

    def special_blocks(self) -> list[list[Any]]:
        """As a model's ``get_special_dims`` has them, by positions in ``dims`` and ``sources``."""
        if self.family in ("pooled", "heterogeneous"):
            return [[0, len(self.dims), 0, len(self.sources), self.family == "pooled"]]
        return self.model.get_special_dims()[0] if self.family == "own" else []

    def hierarchical_dims(self) -> list[int]:
        """The dimensions that have a value of their own for each individual."""
        if not (blocks := self.special_blocks()):
            return list(self.dims)
        special = {dim for first, end, *_ in blocks for dim in range(first, end)}
        return [dim for own, dim in enumerate(self.dims) if own not in special]


class Plan:
    """The terms of a model with ``n_parameters`` free parameters, in its submodels' order."""

    def __init__(self, n_parameters: int):
        self.n_parameters = n_parameters
        self.n_dim = 0
        self.terms: list[Term] = []
        self.constants: list[float] = []
        self.constant_names: list[str | None] = []  # of those that are fixed parameters

    def constant(self, value: float, name: str | None = None) -> int:
        """The source that stands for a fixed value."""
        self.constants.append(value)
        self.constant_names.append(name)
        return self.n_parameters + len(self.constants) - 1

    def add(self, family: Any, n_dim: int, sources: Sequence[int], **details: Any) -> None:
        """Append a term that covers the next ``n_dim`` dimensions."""
        self.terms.append(Term(family, range(self.n_dim, self.n_dim + n_dim), sources, **details))
        self.n_dim += n_dim

    def of(self, *families: str) -> list[Term]:
        """The terms of these families."""
        return [term for term in self.terms if term.family in families]

    def links(self) -> list[type[Link] | None]:
        """Each dimension's, or ``None`` outside the Gaussian family."""
        pairs = (zip(term.dims, term.links, strict=True) for term in self.of("gaussian"))
        return list(map(dict(chain(*pairs)).get, range(self.n_dim)))

    def hierarchical_dims(self) -> list[int]:
        """The dimension of each bottom-level column."""
        return [dim for term in self.terms for dim in term.hierarchical_dims()]

    def special_blocks(self) -> list[list[Any]]:
        """The terms' blocks by positions in ψ and θ, with one for each run of dimensions."""
        blocks, earlier, n = [], [-1], self.n_parameters
        for term in self.terms:
            for first, end, start, stop, is_pooled in term.special_blocks():
                before = max(i for i in (*earlier, *term.sources[:start]) if i < n)
                free = [i for i in term.sources[start:stop] if i < n]
                span = min(free, default=before + 1), max(free, default=before) + 1
                for _, run in groupby(enumerate(term.dims[first:end]), lambda own: own[1] - own[0]):
                    dims = [dim for _, dim in run]
                    blocks.append([dims[0], dims[-1] + 1, *span, is_pooled])
            earlier += [*term.sources, *(term.effect.sources if term.effect else ())]
        return sorted(blocks)
