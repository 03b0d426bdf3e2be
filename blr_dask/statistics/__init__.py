"""Tiles of rows, the kernels that sum them, and the statistic that merges."""
