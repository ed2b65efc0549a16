"""TensorFlow and Keras, imported the careful way. The rest of n2v takes them from here."""

from n2v.network.environment import load

tf, keras = load()
