"""The pass and the solves of a model with `per`."""
