"""Denoising many files: ``plan`` pairs inputs with outputs and checks them, and ``run`` works through the plan."""
