"""Bases: the feature maps φ(x) of the weight-space view. Pickles find the classes here."""

from bayesgp.basis.base import Basis, Joined
from bayesgp.basis.standard import Fourier, Identity, Polynomial, RadialBasis

__all__ = ["Basis", "Fourier", "Identity", "Joined", "Polynomial", "RadialBasis"]
