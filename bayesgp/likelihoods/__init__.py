"""How y is observed, given f. A likelihood owns y, and hands solvers Gaussian sites."""
