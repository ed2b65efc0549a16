"""The weights that `auto` starts from. scripts/starting_weights.py makes them."""
