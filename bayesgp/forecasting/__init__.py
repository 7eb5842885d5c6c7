"""Predictions beyond the end of a series, and tests of them on its own past."""
