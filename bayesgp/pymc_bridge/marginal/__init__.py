"""A GP inside the user's own PyMC model."""
