"""Independent noise of one variance."""

from typing import ClassVar, Literal

from blr_dask.noise.base import Noise
from blr_dask.spec import Positive


class ConstantNoise(Noise):
    """The default. A variance left out is estimated for each target."""

    kind: Literal["constant"] = "constant"
    variance: Positive | None = None
    whitens: ClassVar[bool] = False

    @property
    def known_variance(self) -> float | None:
        return self.variance
