"""The one prediction loop: tiles, streaming and Dask. It imports no TensorFlow itself."""
