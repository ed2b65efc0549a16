"""A path that scripts for n2v 0.3.x import from. The code is in ``n2v.legacy``."""

from n2v.legacy.losses import loss_mae, loss_mse

__all__ = ["loss_mae", "loss_mse"]
