"""The noise and the detector's defects, measured from the noisy image alone. Start at ``measure.measure``.

Each number in this package says so if it is derived or a convention. The others were chosen by trial and not fitted:
tests/observing/test_noise.py holds the cases that they must get right.
"""
