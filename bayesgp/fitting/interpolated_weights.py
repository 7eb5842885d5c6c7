"""Draws of the mean's weights at many θ, from their exact moments at a few."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from bayesgp.base.arrays import Array, column_sds


def interpolated_weights(
    anchors: Array, moments: Sequence[tuple[Array, Array]], points: Array, normals: Array
) -> Array:
    """Turn `normals`, of shape (len(points), weights), into one draw of the weights at each point.

    Anchors and points are unconstrained values of θ. `moments` holds the weights' mean at each
    anchor, and a root of their covariance. A point takes those of its nearest anchor, moved along
    the linear trend that the means and the log sds show over all the anchors.
    """
    means, roots = map(np.array, zip(*moments, strict=True))
    centre, unit = anchors.mean(axis=0), column_sds(anchors)
    anchors, points = (anchors - centre) / unit, (points - centre) / unit
    _, nearest = KDTree(anchors).query(points)

    def change_in(values: Array) -> Array:
        slopes, *_ = np.linalg.lstsq(anchors, values - values.mean(axis=0), rcond=1e-3)
        return (points - anchors[nearest]) @ slopes

    growth = np.exp(change_in(np.log(np.linalg.norm(roots, axis=2))))
    errors = np.empty_like(normals)
    for k, root in enumerate(roots):
        errors[nearest == k] = normals[nearest == k] @ root.T
    return means[nearest] + change_in(means) + growth * errors
