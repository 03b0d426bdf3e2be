"""Exact Bayesian linear regression on tables far larger than memory."""
