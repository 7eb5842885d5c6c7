"""Sampling from an imitation of the likelihood, where the real one is too slow to sample."""
