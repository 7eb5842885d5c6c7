"""Covariance functions, their sums and products, and their binding to a model's data."""
