# Intervals that follow the noise, calibrated on held-out rows, behind a gate.
source: data/readings.parquet
target: temperature
features:
  - {kind: fourier, columns: [time], period: 1, order: 1}
  - {kind: linear, columns: [load, humidity, wind]}
  - {kind: categorical, columns: [sensor]}
noise: {kind: learned, features: [{kind: spline, columns: [load], size: 8}]}
holdout: 0.3
intervals: calibrated
evaluate: {by: [load]}
gate: {max_rmse: 1.2, coverage_within: 0.03, segment_coverage_within: 0.05}
model: out/learned-noise/model
predict: {output: out/learned-noise/predictions.zarr, interval: 0.9, keep: [time, sensor]}
