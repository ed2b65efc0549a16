"""What a layer remembers of the image that it is a part of."""

from __future__ import annotations

from typing import Any

ORIGIN = "n2v_image"
"""An entry of a layer's metadata. It has a ``group`` that the image's layers share, and may have the image's
``path``, ``axes``, ``scale``, ``channel_names`` and ``metadata``,
and the layer's ``channel`` and ``channel_name``."""
RECORD = "n2v"
"""The entry that says how a result was made."""
ROLE = "n2v_role"
"""The entry that marks a ``preview``, a ``denoised`` layer or a ``residual``."""


def origin_of(layer: Any) -> dict[str, Any]:
    """Empty for a layer that n2v has not made."""
    return dict(layer.metadata.get(ORIGIN, {}))
