# A prior of one's own, with noise variances that the table supplies.
source: data/readings.parquet
target: temperature
features:
  - {kind: fourier, columns: [time], period: 1, order: 1}
  - {kind: polynomial, columns: [humidity], degree: 2}
  - {kind: categorical, columns: [sensor]}
  - kind: product
    of: [{kind: categorical, columns: [sensor]}, {kind: linear, columns: [load]}]
prior: {kind: normal, mean: 0, covariance: 25}  # each may also be a list, a matrix or a .npy path
noise: {kind: per_row, variance: error_variance}
model: out/normal-prior/model
predict: {output: out/normal-prior/predictions.zarr, interval: 0.9, keep: [time, sensor]}
