"""The result of a fit: its groups, its file, and the way back from it to a solver."""
