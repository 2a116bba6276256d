"""Bias and coverage tests for any estimator of a subhalo parameter."""
