"""Error models for continuous observations y of an output f."""

import math
from collections.abc import Sequence

import numpy as np

from chi_pk.arrays import Array, Mask
from chi_pk.models.error.batch import where_valid
from chi_pk.models.error.location_scale import LocationScaleErrorModel, Slopes


class GaussianErrorModel(LocationScaleErrorModel):
    """Additive noise: y ~ N(f, σ²). The parameter is ``Sigma``."""

    names = ("Sigma",)

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        return f, theta[0]

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1, 0), (0, 1)


class MultiplicativeGaussianErrorModel(LocationScaleErrorModel):
    """Proportional noise: y ~ N(f, (σf)²). The parameter is ``Sigma rel.``."""

    names = ("Sigma rel.",)

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        return f, theta[0] * np.abs(f)

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1, 0), (theta[0] * np.sign(f), np.abs(f))

    def _drawn_location_and_scale(self, f: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        return f, f * where_valid(theta[0] >= 0, theta[0])


class ConstantAndMultiplicativeGaussianErrorModel(LocationScaleErrorModel):
    """Gaussian noise whose SDs add: ``Sigma base`` + ``Sigma rel.`` · abs(f)."""

    names = ("Sigma base", "Sigma rel.")

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        base, relative = theta
        return f, where_valid(np.minimum(base, relative) > 0, base) + relative * np.abs(f)

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1, 0, 0), (theta[1] * np.sign(f), 1, np.abs(f))

    def _drawn_location_and_scale(self, f: Array, theta: Sequence[Array]) -> tuple[Array, Array]:
        base, relative = theta
        return f, where_valid(np.minimum(base, relative) >= 0, base) + relative * np.abs(f)


class CombinedGaussianErrorModel(LocationScaleErrorModel):
    """Gaussian noise whose variances add: ``Sigma base``² + (``Sigma rel.`` · f)²."""

    names = ("Sigma base", "Sigma rel.")

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        base, relative = theta
        variance = base * base + np.square(relative * f)
        return f, where_valid(np.minimum(base, relative) >= 0, np.sqrt(variance))

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        base, relative = theta
        part = relative * f
        scale = np.sqrt(base * base + part * part)
        share = part / scale
        return (1, 0, 0), (relative * share, base / scale, f * share)


class PowerGaussianErrorModel(LocationScaleErrorModel):
    """Extended least squares: Gaussian noise with the SD ``Sigma`` · abs(f) ^ ``Power``."""

    names = ("Sigma", "Power")
    unbounded = (1,)

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        sigma, power = theta
        return f, sigma * np.abs(f) ** power

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        sigma, power = theta
        f = np.where(f == 0, 1.0, f)  # At 0 only a power of 0 has a density, and that is flat in f.
        shape = np.abs(f) ** power
        scale = sigma * shape
        return (1, 0, 0), (power * scale / f, shape, scale * np.log(np.abs(f)))


class WeightedGaussianErrorModel(LocationScaleErrorModel):
    """Weighted least squares, with the weights 1 / abs(y) ^ ``power``.

    The variance is the square of ``Sigma``, over the weight. Where there is no measured y, as in
    draws and censored values, f takes its place.
    """

    names = ("Sigma",)
    support = "a number other than 0, whose weight would be infinite"

    def __init__(self, power: float = 1):
        super().__init__()
        self._power = float(power)
        if not math.isfinite(self._power):
            raise ValueError(f"The power must be a finite number, not {power}.")

    def accepts(self, y: Array) -> Mask:
        return np.isfinite(y) & ((y != 0) | (self._power == 0))

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        return f, theta[0] * np.abs(y) ** (self._power / 2)

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1, 0), (0, np.abs(y) ** (self._power / 2))

    def _unobserved_slopes(self, f: Array, theta: Sequence[Array]) -> tuple[Slopes, Slopes]:
        shape = np.abs(f) ** (self._power / 2)
        return (1, 0), (self._power / 2 * theta[0] * shape / np.where(f == 0, 1.0, f), shape)


class LogNormalErrorModel(LocationScaleErrorModel):
    """Log-normal noise whose mean is f: ln y ~ N(ln f − σ²/2, σ²), with σ ``Sigma log``."""

    names = ("Sigma log",)
    logarithmic = True

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        (sigma,) = theta
        return np.log(f) - 0.5 * sigma * sigma, sigma

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1.0 / f, -theta[0]), (0, 1)


class ExponentialErrorModel(LocationScaleErrorModel):
    """Log-normal noise whose median is f: ln y ~ N(ln f, σ²), with σ ``Sigma log``."""

    names = ("Sigma log",)
    logarithmic = True
    support = "a number above 0; mark a value below the limit of quantification with CENS"

    def accepts(self, y: Array) -> Mask:
        return np.isfinite(y) & (y > 0)

    def location_and_scale(self, y: Array, f: Array, *theta: Array) -> tuple[Array, Array]:
        return np.log(f), theta[0]

    def slopes(self, y: Array, f: Array, *theta: Array) -> tuple[Slopes, Slopes]:
        return (1.0 / f, 0), (0, 1)


class StudentTErrorModel(LocationScaleErrorModel):
    """Additive noise with heavy tails: (y − f) / ``Sigma`` has ``df`` degrees of freedom."""

    names = ("Sigma",)
    gaussian = False

    def __init__(self, df: float):
        super().__init__()
        self._df = df = float(df)
        if not 0 < df < math.inf:
            raise ValueError(f"The degrees of freedom must be finite and above 0, not {df}.")
        self._standard_information = ((df + 1) / (df + 3), 2 * df / (df + 3))

    location_and_scale = GaussianErrorModel.location_and_scale
    slopes = GaussianErrorModel.slopes

    def _standard_log_density(self, z: Array) -> Array:
        from scipy.special import betaln

        df = self._df
        return -0.5 * (df + 1) * np.log1p(z * z / df) - (betaln(df / 2, 0.5) + 0.5 * math.log(df))

    def _standard_pull(self, z: Array) -> Array:
        return (self._df + 1) * z / (self._df + z * z)

    def _standard_log_cdf(self, z: Array) -> Array:
        from scipy.special import stdtr

        return np.log(stdtr(self._df, z))

    def _standard_quantile(self, log_cdf: Array) -> Array:
        from scipy.special import stdtrit

        return stdtrit(self._df, np.exp(log_cdf))

    def _standard_draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.standard_t(self._df, shape)
