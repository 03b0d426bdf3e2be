"""Many small regressions at once: a statistic for each group, and solves in batches. Arrays have the group first."""
