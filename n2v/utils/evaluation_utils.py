"""A path that scripts for n2v 0.3.x import from. The code is in ``n2v.legacy``."""

from n2v.legacy.evaluation import PSNR, best_PSNR

__all__ = ["PSNR", "best_PSNR"]
