"""The noise and the detector's defects, measured from the noisy image alone. No TensorFlow.

Start at ``measure.measure``, which describes one channel, or at ``inspection.survey``, which describes them all.

Each number in this package says so if it is derived or a convention. The others were chosen by trial and not fitted:
tests/test_noise.py holds the cases that they must get right.
"""
