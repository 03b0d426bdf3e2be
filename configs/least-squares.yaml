# Maximum likelihood with standard errors, for two targets in one pass.
source: data/readings.parquet
target: [temperature, power]
features:
  - {kind: fourier, columns: [time], period: 1, order: 1}
  - {kind: linear, columns: [load, humidity, wind]}
prior: {kind: flat}
model: out/least-squares/model
predict: {output: out/least-squares/predictions.zarr, interval: 0.9, keep: [time, sensor]}
