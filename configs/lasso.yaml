# The lasso, with its strength chosen by cross-validation in the same pass. q: 2 is ridge.
source: data/readings.parquet
target: power
features:
  - {kind: polynomial, columns: [load, humidity, wind], degree: 2}
prior: {kind: penalty, q: 1, strength: cv, folds: 5}
model: out/lasso/model
predict: {output: out/lasso/predictions.zarr, interval: 0.9, keep: [time, sensor]}
