r"""The complex ellipticity of an ellipse with axis ratio $q$ and major axis at angle $\phi$.

$$e = e_1 + i e_2 = \frac{1 - q}{1 + q}\,e^{2i\phi}$$
"""

from typing import Any

import numpy as np


def compute_axis_ratio(ellipticity: Any) -> Any:
    """Return q for a complex ellipticity or its modulus, elementwise."""
    return (1 - abs(ellipticity)) / (1 + abs(ellipticity))


def decompose_ellipticity(ellipticity: complex | np.ndarray) -> tuple[Any, Any]:
    """Return the axis ratio, and the angle in radians between -π/2 and π/2, elementwise."""
    return compute_axis_ratio(ellipticity), np.angle(ellipticity) / 2


def compose_ellipticity(axis_ratio: float | np.ndarray, angle: float | np.ndarray) -> Any:
    """Return the complex ellipticity for an `angle` in radians, elementwise."""
    return (1 - axis_ratio) / (1 + axis_ratio) * np.exp(2j * angle)
