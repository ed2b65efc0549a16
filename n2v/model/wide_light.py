"""Steps that give each wide area of a frame the light that was measured there.

A change that is far below a pixel's noise is plain in the mean of a large region, but a network sees too few pixels to
tell it from noise. It would take that light from the other frames.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.model.graph import Graph, Op, Role

# Saved models rely on these numbers.
# By rank. The mean of so many pixels has 0.03% of the noise's variance, and the best results have about 0.3%.
AREA = {2: (60, 60), 3: (5, 28, 28)}
CELL = 4  # pixels are pooled first, for speed. The steps between cells are far below what is left of the noise


def keep_wide_light(graph: Graph, network: str, noisy: str, result: str, multiple: Sequence[int]) -> str:
    """Add to ``result`` the smooth part of what it lacks. The input's sides are divisible by ``multiple``."""
    name = f"{network}_wide"
    cell = (1, *(min(side, CELL) for side in multiple[-2:]))[-graph.rank :]
    x = graph.subtract(f"{name}_removed", noisy, result)
    x = graph.pool(Op.AVERAGE, f"{name}_cells", x, cell, cell, Role.ARITHMETIC)
    for axis, cells in enumerate(np.floor_divide(AREA[graph.rank], cell).tolist()):
        window = [cells | 1 if other == axis else 1 for other in range(graph.rank)]
        x = graph.slide(Op.AVERAGE, f"{name}_along{axis}", x, window)
    x = graph.apply(Op.UP, f"{name}_pixels", x, size=cell)
    return graph.apply(Op.ADD, f"{name}_kept", result, x)
