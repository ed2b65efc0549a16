"""The public calls, and the one job behind them.

From the bottom: ``inspection`` and ``checking`` need no model, ``job`` takes one image through every step, ``paths``
and ``batch`` plan a job for each of many files, ``denoiser`` is the trained model, and ``training`` makes one.
"""
