"""Self-supervised denoising of 2D and 3D images: an independent implementation of Noise2Void.

The names in ``__all__`` and the 0.3.x import paths are public. Everything else is private.
"""

import os

import lazy_loader

# Importing onnxruntime starts an uploader of telemetry unless this is set by then. Child processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "3.0.0.dev0"

# The names are listed in __init__.pyi. Each is imported on first use, which keeps `n2v --help` instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
