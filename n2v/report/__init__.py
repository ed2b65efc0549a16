"""Pictures and the HTML page, from plain data. No TensorFlow."""
