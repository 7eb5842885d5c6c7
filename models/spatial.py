"""Zinc in the topsoil beside the Meuse (Rikken and van Rijn, 1993): kriging, fully Bayesian.

Both coordinates are in metres, so they share one lengthscale. Soil is rough at every scale, which
Matérn 1/2, the exponential variogram, describes; the noise is the nugget. The linear mean is a
trend surface, and concentrations vary by factors, so the model is of their logarithm.

    bayesgp fit meuse.csv --x x y --y zinc --model models/spatial.py --out run/meuse
"""

import numpy as np

import bayesgp as bg


def build(table):
    log_zinc = np.log(table["zinc"]).rename("log_zinc")
    return bg.GP(table[["x", "y"]], log_zinc, bg.Matern12(isotropic=True), mean="linear")
