"""The napari plugin. It uses only the public names of n2v, and never imports TensorFlow into napari."""
