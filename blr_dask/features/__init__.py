"""Feature maps. A new kind is a class in its own file and a line here."""

from blr_dask.features.auto import Auto
from blr_dask.features.calendar import Calendar
from blr_dask.features.categorical import Categorical
from blr_dask.features.constant import Constant
from blr_dask.features.custom import Custom
from blr_dask.features.drift import Drift
from blr_dask.features.fourier import Fourier
from blr_dask.features.gaussian import Gaussian
from blr_dask.features.holidays import Holidays
from blr_dask.features.polynomial import Linear, Polynomial
from blr_dask.features.product import Product
from blr_dask.features.random_fourier import RandomFourier
from blr_dask.features.registry import TERMS
from blr_dask.features.sigmoid import Sigmoid
from blr_dask.features.spline import Spline

TERMS.update(
    constant=Constant,
    linear=Linear,
    polynomial=Polynomial,
    gaussian=Gaussian,
    sigmoid=Sigmoid,
    spline=Spline,
    categorical=Categorical,
    calendar=Calendar,
    holidays=Holidays,
    fourier=Fourier,
    random_fourier=RandomFourier,
    product=Product,
    custom=Custom,
    drift=Drift,
    auto=Auto,
)
