"""Makes the starting weights and the estimator of the noise. README.md has the commands."""
