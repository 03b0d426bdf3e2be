"""Passes over the data on Dask: the plan, the tasks, and the merge of their results."""
