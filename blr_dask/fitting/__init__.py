"""The passes and solves of a fit."""
