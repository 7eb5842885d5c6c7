"""From a model to its trace."""
