"""Solvers integrate out f, given Gaussian sites. They never see y or a noise model."""
