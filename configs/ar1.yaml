# Noise that carries over from hour to hour within a sensor. rho and the variance are estimated.
source: data/readings.parquet
target: temperature
features:
  - {kind: fourier, columns: [time], period: 1, order: 1}
  - {kind: linear, columns: [load, humidity, wind]}
  - {kind: categorical, columns: [sensor]}
noise: {kind: ar1, series: sensor}
model: out/ar1/model
predict: {output: out/ar1/predictions.zarr, interval: 0.9, keep: [time, sensor]}
