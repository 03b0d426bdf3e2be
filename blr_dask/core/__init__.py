"""Statistics, kernels, priors and posteriors: arrays in, arrays out."""
