"""Noise models. A new one is a class in its own file and a line in NOISES."""

from typing import Annotated

from pydantic import BeforeValidator

from blr_dask.noise.ar1 import Ar1Noise
from blr_dask.noise.base import Noise
from blr_dask.noise.blocks import BlockNoise
from blr_dask.noise.constant import ConstantNoise
from blr_dask.noise.learned import LearnedNoise
from blr_dask.noise.per_row import PerRowNoise
from blr_dask.spec import by_kind

NOISES: dict[str, type[Noise]] = {
    "constant": ConstantNoise,
    "per_row": PerRowNoise,
    "ar1": Ar1Noise,
    "blocks": BlockNoise,
    "learned": LearnedNoise,
}
AnyNoise = Annotated[Noise, BeforeValidator(by_kind(NOISES))]
