"""Arrays and frames become checked matrices of floats, with the names to read them back."""
