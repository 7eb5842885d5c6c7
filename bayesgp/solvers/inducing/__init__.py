"""The solver for smooth functions of many inputs, which goes through a few chosen rows."""
