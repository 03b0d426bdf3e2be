"""The structures that a statistic can have. A new one is a subclass of `Structure`, and a case in `choice.py`."""
