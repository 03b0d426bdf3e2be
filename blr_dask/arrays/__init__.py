"""Blocks of rows, and the small array tools that every layer uses."""
