"""Which solver to use, how fine it must be, and where the search for modes starts."""
