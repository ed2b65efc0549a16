"""Reading files as lazy images, and writing results without harm to any input. No TensorFlow."""
