"""Noise2Void as published (Krull, Buchholz and Jug 2019)."""

from __future__ import annotations

from n2v.model.unet import Architecture
from n2v.recipe.method import Method, pools
from n2v.recipe.task import Recipe, Task

WIDTH = 32  # the paper's
MIN_POOLED_SLICES = 8  # a thinner stack keeps its slices, so that a 3-wide kernel still has something to see


class Noise2Void(Method):
    """The paper's U-Net, with batch norm and concatenated skips."""

    name = "n2v"
    defaults = Recipe(
        depth=2,
        kernel=3,
        batch_norm=True,
        pooling="max",
        top_skip=True,
        residual=False,
        # Both are above the paper's, which trains for hours.
        learning_rate=2e-3,
        mask_fraction=0.03,
        loss="mse",
        replacement="neighbour",
        radius=5,
        augment=True,
    )

    def architecture(self, task: Task) -> Architecture:
        """The filters double with each level. On the way up, a block ends with those of the level above."""
        recipe = task.recipe
        widths = [(task.chosen.width or WIDTH) * 2**level for level in range(recipe.depth + 1)]
        rising = [(width, widths[max(0, level - 1)]) for level, width in enumerate(widths)]
        return Architecture(
            channels=task.channels,
            kernel=(recipe.kernel,) * task.rank,
            pools=pools(task, min_pooled_slices=MIN_POOLED_SLICES),
            down=tuple((width, width) for width in widths[:-1]),
            middle=rising[-1],
            up=tuple(rising[:-1]),
            joint=task.joint or task.channels == 1,
            context=task.context,
            pooling=recipe.pooling,
            top_skip=recipe.top_skip,
            batch_norm=recipe.batch_norm,
            residual=recipe.residual,
        )
