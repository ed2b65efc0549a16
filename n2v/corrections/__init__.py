"""What is wrong with single planes before any denoising: padding, hot pixels and stripes. Only NumPy and SciPy."""
