"""From a statistic to a posterior."""
