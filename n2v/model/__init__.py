"""What a trained model is, as plain data, and its file. No TensorFlow."""
