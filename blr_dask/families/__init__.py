"""Families: the distribution of a target, given its linear predictor."""
