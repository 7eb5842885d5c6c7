"""Hyperparameters: what users give for them, their priors, and their places in θ."""
