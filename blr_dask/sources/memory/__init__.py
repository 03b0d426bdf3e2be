"""Frames and datasets that a Python program holds."""
