"""Independence Metropolis, with a proposal that is adapted before the chains run."""
