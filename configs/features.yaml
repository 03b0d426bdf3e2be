# Every kind of feature, under the default prior, which shrinks away what the data does not need.
source: data/readings.parquet
target: temperature
features:
  - {kind: spline, columns: [time], size: 12, period: 1}  # dates count in days, so this is a daily cycle
  - {kind: fourier, columns: [time], period: 7, order: 2}
  - {kind: polynomial, columns: [humidity], degree: 2}
  - {kind: gaussian, columns: [humidity, wind], size: 12}
  - {kind: sigmoid, columns: [wind], size: 4}
  - {kind: random_fourier, columns: [load, wind], size: 20, seed: 1}
  - {kind: categorical, columns: [sensor]}
  - kind: product  # a slope for each sensor
    of: [{kind: categorical, columns: [sensor]}, {kind: linear, columns: [load]}]
  - {kind: custom, columns: [load], function: "bends:hinges"}
holdout: 0.1
model: out/features/model
predict: {output: out/features/predictions.zarr, interval: 0.9, keep: [time, sensor]}
