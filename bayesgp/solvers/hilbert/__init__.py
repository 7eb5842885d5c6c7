"""The `weight_space` solver: a Hilbert-space approximation by sines on a box."""
