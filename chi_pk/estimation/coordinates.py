"""The coordinates x that a search moves in, scaled to its start."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.covariances import AngleBlock
from chi_pk.estimation.omega_parameterisation import Parameterisation
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.model.links import Link

LINEAR_BELOW = 0.1  # of its start, a positive pooled θ moves in equal steps, and above it in ratios
FLOOR = 1e-10  # of its start, for an error parameter that cannot be 0


class Coordinates:
    """x is the v of ``Parameterisation``, except that a pooled or heterogeneous v is s·sinh(x).

    That is a logarithm for large values, but can reach 0 and change its sign.
    """

    def __init__(self, likelihood: Likelihood, parameterisation: Parameterisation, start: Array):
        self.parameterisation = parameterisation
        flat, self._roles = likelihood.flat, likelihood.flat.roles
        self._own = np.array(
            [role.kind in ("pooled", "heterogeneous") for role in self._roles], bool
        )
        self._own &= ~likelihood.weights.mask  # Their search has scales of its own.
        share = np.where(likelihood.lower < 0, 1.0, LINEAR_BELOW)  # An effect may have to cross 0.
        self._scale = np.where(start == 0, 1.0, share * np.abs(start))
        self.start = self.to_x(parameterisation.to_v(start[None])[0])
        floored = self._own & (parameterisation.lower == 0) & ~likelihood.bounded
        self.lower = self.to_x(np.where(floored, FLOOR * start, parameterisation.lower))
        self.upper = self.to_x(parameterisation.upper)
        self._likelihood = likelihood

        # For `reach`: a dimension's natural size is 1 on a link's scale, and else that of its θ.
        self._linked = np.array([link not in (None, Link) for link in flat.links])
        self._dims = [role.dims[-1] for role in self._roles]
        self._sized = np.zeros((flat.n_dim, len(start)))
        self._per_unit = np.ones(len(start))
        for index, role in enumerate(self._roles):
            if role.kind in ("mean", "sd", "pooled"):
                self._sized[list(role.dims), index] = 1
            elif role.covariate is not None:
                self._per_unit[index] = 1 / (np.abs(flat.covariates[:, role.covariate]).max() or 1)
            if role.kind in ("sd", "correlation"):
                self._per_unit[index] = 0.5
        self._unit = self._own | likelihood.weights.mask
        self._unit[parameterisation.angles] = True
        for block in parameterisation.blocks:
            self._unit[block.correlations] = isinstance(block, AngleBlock)
        self._least = self._sized @ np.abs(start)
        self._least = np.where(self._least > 0, LINEAR_BELOW * self._least, 1.0)

    def to_v(self, x: Array) -> Array:
        """v, for one x or a batch."""
        return np.where(self._own, self._scale * np.sinh(x), x)

    def slopes(self, x: Array) -> Array:
        """dv/dx, entry by entry."""
        return np.where(self._own, self._scale * np.cosh(x), 1.0)

    def to_theta(self, x: Array) -> Array:
        """θ, for one x."""
        theta = self.parameterisation.to_theta(self.to_v(x))
        return np.minimum(np.maximum(theta, self._likelihood.lower), self._likelihood.upper)

    def reach(self, x: Array) -> Array:
        """How far each x can move before the model is a quite different one."""
        sizes = np.maximum(self._sized @ np.abs(self.to_v(x)), self._least)
        sizes[self._linked] = 1.0
        return np.where(self._unit, 1.0, sizes[self._dims] * self._per_unit)

    def to_x(self, v: Array) -> Array:
        """The inverse of ``to_v``."""
        return np.where(self._own, np.arcsinh(v / self._scale), v)
