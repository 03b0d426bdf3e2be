# A known covariance for each run of 20 rows.
source: data/readings.parquet
target: temperature
features:
  - {kind: fourier, columns: [time], period: 1, order: 1}
  - {kind: linear, columns: [load, humidity, wind]}
  - {kind: categorical, columns: [sensor]}
noise: {kind: blocks, covariance: data/block.npy}
model: out/blocks/model
predict: {output: out/blocks/predictions.zarr, interval: 0.9, keep: [time, sensor]}
