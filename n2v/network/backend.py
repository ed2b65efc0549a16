"""TensorFlow and Keras, imported the careful way. The rest of n2v takes them from here."""

from typing import Any

from n2v.network.environment import load

tf, keras = load()

# TensorFlow has no types, so these only say what is meant.
Tensor = Any
Variable = Any
KerasModel = Any
