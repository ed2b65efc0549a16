"""The noise and the detector's defects, measured from the noisy image alone. Start at ``measure.measure``."""
