"""Mode finding and samplers, for any PyMC model with continuous parameters and proper priors."""
