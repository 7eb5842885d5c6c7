"""Chooses a kernel, a mean and a transform that suit the data. `docs/auto-gp.md` says how."""
