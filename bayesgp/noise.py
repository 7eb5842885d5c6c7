"""Regressors that version 0.1.0 pickled look for their noise models here."""

from bayesgp.likelihoods.noise import KnownNoise, StudentTNoise, VaryingNoise

__all__ = ["KnownNoise", "StudentTNoise", "VaryingNoise"]
