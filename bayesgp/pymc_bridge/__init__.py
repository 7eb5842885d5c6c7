"""Our algebra as PyTensor Ops and PyMC distributions."""
