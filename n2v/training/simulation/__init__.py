"""Generated scenes and simulated noise, in 2D and 3D. The starting weights have seen nothing else."""
