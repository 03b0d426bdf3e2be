"""The solve with a level that drifts, in time and memory linear in the cells.

A cell is one series in one period. The cells' values d have the prior covariance σ²K, and the statistic is
[[G, Cᵀ], [C, N]], where N is diagonal. Given the weights, d has the covariance σ²W, for W = (K⁻¹ + N)⁻¹, and
the weights see the Schur complement G − CᵀWC. That is a plain statistic, which any prior can solve. A Kalman
filter and smoother multiply by W.

With a level for each series and another for all rows, the first is eliminated by the filter, and the second
by dense algebra over its periods.

    process    the variances of a level, and the covariances that follow from them
    chains     the filter and the smoother over many series; `loops` has their compiled parts
    cells      the statistic in the order that the filter needs
    common     the level that all series share
    search     the search for a process's variances, by the evidence
    solve      the rounds of elimination, solve and search
    posterior  means and variances at any cells; `sums` has its parts for each level, and `draws` its draws
    origins    forecasts of the past from many origins, by which `widening` calibrates the variances ahead

`partialling` takes the levels out of the features, for robust and clustered standard errors.
"""
