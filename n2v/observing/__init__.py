"""What is known about an image from its own pixels: its flaws and its noise."""
