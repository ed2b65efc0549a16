"""The entries of napari's sample menu."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import n2v


def _layer(key: str, name: str) -> list[tuple[np.ndarray, dict[str, Any], str]]:
    image = n2v.sample(key)
    options = {"name": name, "rgb": key == "rgb", "metadata": {"axes": image.axes}}
    return [(np.asarray(image), options, "image")]


cells_2d = partial(_layer, "2d", "cells")
cells_3d = partial(_layer, "3d", "cells 3D")
cells_rgb = partial(_layer, "rgb", "cells RGB")
movie = partial(_layer, "movie", "calcium movie")
line_noise = partial(_layer, "line_noise", "cells with line noise")
