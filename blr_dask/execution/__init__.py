"""The partition plan, the task graph, the cluster, and its memory and progress."""
