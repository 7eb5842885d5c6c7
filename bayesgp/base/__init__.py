"""What every layer shares: array helpers, errors, argument checks and JSON."""
