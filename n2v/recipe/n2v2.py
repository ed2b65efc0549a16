"""N2V2 as published (Höck, Buchholz, Brachmann, Jug and Freytag 2022)."""

from __future__ import annotations

from dataclasses import replace

from n2v.recipe.n2v import Noise2Void


class N2V2(Noise2Void):
    """Noise2Void with three changes against checkerboard patterns."""

    name = "n2v2"
    defaults = replace(Noise2Void.defaults, pooling="blur", top_skip=False, replacement="median", radius=2)
