"""All code for the scripts and models of n2v 0.3.x."""
