"""How work is run: graphs on NumPy, LAPACK, compiled loops, threads and executors."""
