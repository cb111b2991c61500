"""Arrays of graph nodes. NumPy code that is run on them builds the graph of its formula.

Code that asks whether any or all of an array holds is told that some of it does, and so takes the
path that serves every case. What has no graph, such as a branch on one value or a write into an
array of numbers, raises ``TypeError`` or ``AttributeError``. Make arrays with ``like=`` instead.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from chi_pk.symbolic.graph import Graph

_SAME = "add exp log log10 sqrt floor sin cos tan tanh erf less less_equal equal"
_KINDS = {name: name for name in _SAME.split()} | {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg", "power": "pow"},
    **{"absolute": "abs", "minimum": "min", "maximum": "max", "gammaln": "lgamma", "ndtr": "phi"},
    **{"arcsin": "asin", "arccos": "acos", "arctan": "atan"},
    **{"bitwise_and": "mul", "logical_and": "mul", "bitwise_or": "max"},
}
# NumPy's and SciPy's other functions, in terms of those.
_DERIVED: dict[str, Callable[..., Any]] = {
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "invert": lambda a: 1 - a,
    "isnan": lambda a: ~(a == a),
    "isfinite": lambda a: abs(a) < np.inf,
    "signbit": lambda a: a < 0,
    "fmax": lambda a, b: np.where((a < b) | np.isnan(a), b, a),
    "cosh": lambda a: (np.exp(a) + np.exp(-a)) / 2,
    "log1p": lambda a: np.log(1 + a),
    "xlogy": lambda a, b: a.applied("guarded_mul", np.log(b)),
    "xlog1py": lambda a, b: a.applied("guarded_mul", np.log1p(b)),
    "log_ndtr": lambda a: np.log(a.applied("phi")),
    "matmul": lambda a, b: np.add.reduce(
        a * b if b.ndim == 1 else a[..., None] * b[..., None, :, :], -min(b.ndim, 2)
    ),
}
_MOVES = ("T", "mT", "copy", "reshape", "transpose", "swapaxes", "take", "repeat", "diagonal")
_SOME = 0.5  # a count that is above 0, and below any size


class Traced(NDArrayOperatorsMixin):
    """Stands for an array of numbers."""

    def __init__(self, graph: Graph, nodes: Any):
        self.graph, self.nodes = graph, np.asarray(nodes, dtype=np.int64)
        self.shape, self.ndim, self.size = self.nodes.shape, self.nodes.ndim, self.nodes.size

    def like(self, values: Any) -> "Traced":
        """Numbers, as nodes of this graph."""
        if isinstance(values, Traced):
            return values
        numbers = np.asarray(values, dtype=float)
        nodes = [self.graph.number(number) for number in numbers.ravel().tolist()]
        return Traced(self.graph, np.array(nodes).reshape(numbers.shape))

    def applied(self, kind: str, *others: Any) -> "Traced":
        """The graph's operation on this and the others, element by element."""
        each = np.broadcast(self.nodes, *(self.like(other).nodes for other in others))
        nodes = [self.graph.apply(kind, *map(int, operands)) for operands in each]
        return Traced(self.graph, np.array(nodes).reshape(each.shape))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        (first, *rest), name = map(self.like, inputs), ufunc.__name__
        (out,) = options.pop("out", [None])
        if set(options) - {"axis", "initial"}:
            return NotImplemented
        if method == "reduce":
            result = first.reduced(ufunc, options.get("axis", 0), options.get("initial"))
        elif method == "accumulate":
            result = first.copy()
            along = result.swapaxes(0, options.get("axis", 0))
            for i in range(1, len(along)):
                along[i] = ufunc(along[i - 1], along[i])
        elif method != "__call__" or not (name in _KINDS or name in _DERIVED):
            return NotImplemented
        elif name in _KINDS:
            result = first.applied(_KINDS[name], *rest)
        else:
            result = _DERIVED[name](first, *rest)
        if out is not None:
            out[...] = result
        return result if out is None else out

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        match function.__name__:
            case "empty" | "zeros" | "ones":
                return self.like(np.full(inputs[0], function is np.ones))
            case "where":
                return self.like(inputs[0]).applied("select", *inputs[1:])
            case "count_nonzero":
                return _SOME
            case "concatenate":
                parts = [self.like(part).nodes for part in inputs[0]]
                return Traced(self.graph, function(parts, *inputs[1:], **options))
            case "diag" | "ones_like":  # The nodes of 0 and 1 have those numbers.
                return Traced(self.graph, function(self.nodes))
            case "cholesky":
                return _cholesky(self)
            case "inv" if not np.triu(self.nodes, 1).any():
                return _triangular_inverse(self)
        return NotImplemented

    def reduced(self, ufunc: Any, axis: Any, initial: Any = None) -> "Traced":
        """``ufunc.reduce``."""
        axes = np.atleast_1d(axis).tolist()
        nodes = np.moveaxis(self.nodes, axes, range(len(axes)))
        shape = nodes.shape[len(axes) :]
        parts = (Traced(self.graph, nodes[at]) for at in np.ndindex(nodes.shape[: len(axes)]))
        first = float(ufunc.identity if initial is None else initial)  # max has no identity.
        return reduce(ufunc, parts, self.like(np.full(shape, first)))

    def any(self, axis: Any = None) -> Any:
        return axis is None or self.reduced(np.bitwise_or, axis)

    def all(self, axis: Any = None) -> Any:
        return axis is not None and self.reduced(np.logical_and, axis)

    def dot(self, other: Any) -> Any:
        return self @ other

    def astype(self, kind: type[float], copy: bool = True) -> "Traced":
        return self.copy()

    def __getattr__(self, name: str) -> Any:
        if name not in _MOVES:
            raise AttributeError(name)
        if callable(moved := getattr(self.nodes, name)):
            return lambda *inputs, **options: Traced(self.graph, moved(*inputs, **options))
        return Traced(self.graph, moved)

    def __getitem__(self, index: Any) -> "Traced":
        return Traced(self.graph, self.nodes[index])

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(index, Traced):
            mask = index.reshape(index.shape + (1,) * (self.ndim - index.ndim))
            index, values = ..., mask.applied("select", values, self)
        self.nodes[index] = self.like(values).nodes

    def __len__(self) -> int:
        return len(self.nodes)

    def __bool__(self) -> bool:
        raise TypeError("A traced array has no values.")

    def __array__(self, *_: Any, **options: Any) -> Any:
        raise TypeError("A traced array has no values.")


def _cholesky(matrices: Traced) -> Traced:
    factors = matrices.like(np.zeros(matrices.shape))
    for j in range(matrices.shape[-1]):
        known = factors[..., j:, :j] * factors[..., j : j + 1, :j]
        rest = matrices[..., j:, j] - np.add.reduce(known, -1)
        root = np.sqrt(rest[..., :1])
        factors[..., j:, j] = rest * (1 / root)
    return factors


def _triangular_inverse(factors: Traced) -> Traced:
    n = factors.shape[-1]
    inverses = factors.like(np.broadcast_to(np.eye(n), factors.shape))
    for i in range(n):
        known = factors[..., i : i + 1, :i] @ inverses[..., :i, :]
        inverses[..., i, :] -= known[..., 0, :]
        inverses[..., i, :] *= 1 / factors[..., i, i : i + 1]
    return inverses
