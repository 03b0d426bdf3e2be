"""The significance that the plots of a `per` model show."""

import numpy as np
import xarray as xr

from blr_dask.report.group_plots import significance


def test_few_of_many_null_weights_pass_while_clear_ones_keep_their_sign():
    weights = np.random.default_rng(0).standard_t(20, 2000)
    weights[:3] = 9, -9, np.nan
    posterior = xr.Dataset(
        {"weight_mean": ("group", weights), "weight_std": 1.0, "rows": 22, "effective_dof": 2.0}
    )
    signs = significance(*xr.broadcast(posterior)).values
    np.testing.assert_array_equal(signs[:3], [1, -1, np.nan])
    assert np.count_nonzero(signs[3:]) < 3 < np.count_nonzero(np.abs(weights[3:]) > 2.09)
