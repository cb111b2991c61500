"""Holding parameters at given values: the one implementation of ``fix_parameters``."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from chi_pk.arrays import Array

T = TypeVar("T")


class FixedParameters:
    """Which of ``n_parameters`` are fixed, and at what. It never changes, so it can be shared.

    Parameters are held by position, so renaming one leaves it fixed.
    """

    def __init__(self, n_parameters: int, values: Mapping[int, float] | None = None):
        self.n_parameters = n_parameters
        self.values: Mapping[int, float] = dict(sorted((values or {}).items()))
        self.free = np.array([i for i in range(n_parameters) if i not in self.values], np.int64)
        self.n_free = len(self.free)
        self.n_fixed = len(self.values)
        self._template = np.array([self.values.get(i, np.nan) for i in range(n_parameters)])

    def updated(
        self, names: Sequence[str], name_value_dict: Any, warn: bool = False
    ) -> "FixedParameters":
        """The state after ``fix_parameters(name_value_dict)``. ``names`` covers all parameters.

        A value fixes and ``None`` frees. An unknown name changes nothing, and warns if ``warn``.
        """
        changes = changes_of(name_value_dict)
        values = dict(self.values)
        for index, name in enumerate(names):
            if name in changes and changes[name] is None:
                values.pop(index, None)
            elif name in changes:
                values[index] = fixed_number(name, changes[name])
        if warn and (unknown := [name for name in changes if name not in names]):
            warnings.warn(
                f"{unknown} cannot be fixed or freed: the parameters are {list(names)}.",
                UserWarning,
                stacklevel=3,
            )
        return FixedParameters(self.n_parameters, values)

    def carried_over(self, old_names: Sequence[str], new_names: Sequence[str]) -> "FixedParameters":
        """The same parameters fixed, by name, after the list of parameters has changed."""
        by_name = {old_names[index]: value for index, value in self.values.items()}
        return FixedParameters(len(new_names)).updated(new_names, by_name)

    def free_of(self, items: Sequence[T]) -> list[T]:
        """Of one item for each parameter, such as its name, those of the free ones."""
        return [item for index, item in enumerate(items) if index not in self.values]

    def renamed(self, names: Sequence[str], free_names: Sequence[Any]) -> list[str]:
        """All names, with those of the free parameters replaced."""
        if len(free_names) != self.n_free:
            raise ValueError(
                f"Give a name for each of the {self.n_free} free parameters, not {len(free_names)}."
            )
        merged = list(names)
        for index, name in zip(self.free, map(str, free_names), strict=True):
            if len(name) > 50:
                raise ValueError(f"The name {name!r} is longer than 50 characters.")
            merged[index] = name
        return merged

    def expand(self, free: ArrayLike) -> Array:
        """``(..., n_free)`` to ``(..., n_parameters)``. With nothing fixed it makes no copy."""
        free = np.asarray(free, dtype=float)
        if free.shape[-1:] != (self.n_free,):
            raise ValueError(
                f"Give a value for each of the {self.n_free} free parameters. "
                f"The values given have the shape {free.shape}."
            )
        if not self.n_fixed:
            return free
        full = np.empty((*free.shape[:-1], self.n_parameters))
        full[...] = self._template
        full[..., self.free] = free
        return full

    def reduce(self, full: Array) -> Array:
        """``(..., n_parameters)`` to ``(..., n_free)``, as for a gradient."""
        return full[..., self.free] if self.n_fixed else full


def changes_of(name_value_dict: Any) -> dict[str, Any]:
    """What ``fix_parameters`` was given, as a dictionary."""
    try:
        return dict(name_value_dict)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "The parameters to fix must be a dictionary from name to value."
        ) from error


def fixed_number(name: str, value: Any) -> float:
    """The number at which a parameter is to be fixed."""
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        number = math.nan
    if math.isnan(number):
        raise ValueError(
            f"{name!r} cannot be fixed at {value!r}. Give a number, or None to free it."
        )
    return number
