"""The `vecchia` solver: each row is conditioned on its nearest neighbours."""
