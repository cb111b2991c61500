"""Reading a model's parameters from a Dataset of posterior samples."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from chi_pk.arrays import Array

if TYPE_CHECKING:
    import xarray as xr


def check_draws(samples: Any) -> None:
    """Refuse what is no Dataset of draws."""
    import xarray as xr

    if not isinstance(samples, xr.Dataset):
        raise TypeError(
            f"The posterior samples must be an xarray.Dataset, not a {type(samples).__name__}."
        )
    if set(samples.dims) - {"individual"} != {"chain", "draw"}:
        raise ValueError(
            "The posterior samples must have the dimensions chain, draw and optionally "
            f"individual, not {list(samples.dims)}."
        )


class PosteriorDraws:
    """A checked Dataset, whose variables are looked up by a model's names."""

    def __init__(self, samples: "xr.Dataset", param_map: Any, bad_map: type[Exception]):
        check_draws(samples)
        try:
            self._map = {} if param_map is None else dict(param_map)
        except (TypeError, ValueError) as error:
            raise bad_map(
                "param_map must be a dictionary from the model's names to the Dataset's."
            ) from error
        self.samples = samples
        self.ids: list[Any] = []
        if "individual" in samples.dims:
            self.ids = samples["individual"].values.tolist()
        self._positions = {str(label): position for position, label in enumerate(self.ids)}

    def variable(self, name: str) -> "xr.Variable":
        """The samples of one of the model's parameters."""
        key = self._map.get(name, name)
        if key not in self.samples.data_vars:
            raise ValueError(
                f"The posterior samples have no {key!r}, only {list(self.samples.data_vars)}. "
                "Use param_map to say which of them the model's parameter is."
            )
        return self.samples.variables[key]

    def holds(self, name: str) -> str | None:
        """What the samples say that they are: ``"psi"``, or ``"eta"`` if non-centred."""
        return self.variable(name).attrs.get("holds")

    def position(self, individual: Any) -> int:
        """Where an ID is, whether given as in the Dataset or as text. ``None`` is the first."""
        if individual is None:
            return 0
        if str(individual) in self._positions:
            return self._positions[str(individual)]
        if individual in self.ids:
            return self.ids.index(individual)
        raise ValueError(f"The posterior samples have no individual {individual!r}: {self.ids}.")

    def values(self, name: str, positions: Sequence[int]) -> Array:
        """``(n_chains · n_draws, n_positions)``: a parameter's draws for some individuals."""
        variable = self.variable(name)
        if "individual" in variable.dims:
            variable = variable.isel(individual=list(positions))
        sizes = {dim: self.samples.sizes[dim] for dim in ("chain", "draw")}
        values = variable.set_dims({**sizes, "individual": len(positions)}).values
        return values.astype(float).reshape(-1, len(positions))

    def of_individual(self, names: Sequence[str], position: int) -> Array:
        """``(n_chains · n_draws, n_names)``: one individual's own parameters."""
        if standardised := [name for name in names if self.holds(name) == "eta"]:
            raise ValueError(
                f"The samples of {standardised} hold η, the standardised effects of a non-centred "
                "model, and not the parameters themselves. Sample with "
                "ProblemModellingController.sample, or with a centred population model."
            )
        return self._side_by_side([self.values(name, [position]) for name in names])

    def of_population(self, names: Sequence[str]) -> Array:
        """``(n_chains · n_draws, n_names)``: parameters that all individuals share."""
        columns = []
        for name in names:
            varies = "individual" in self.variable(name).dims
            values = self.values(name, range(len(self.ids) if varies else 1))
            if not np.array_equal(values[:, 1:], values[:, :-1], equal_nan=True):
                raise ValueError(
                    f"{name!r} is a population parameter, but its samples differ by individual."
                )
            columns.append(values[:, :1])
        return self._side_by_side(columns)

    def _side_by_side(self, columns: list[Array]) -> Array:
        n_draws = self.samples.sizes["chain"] * self.samples.sizes["draw"]
        return np.hstack([np.empty((n_draws, 0)), *columns])
