from .api.checking import Check, check, measure, write_table
from .api.denoiser import Denoiser, load
from .api.inspection import Inspection, inspect
from .api.job import Job
from .api.training import denoise, train
from .config import Config
from .errors import (
    CancelledError,
    DeviceError,
    FileError,
    InputError,
    MissingPackageError,
    ModelError,
    N2VError,
    N2VWarning,
    Notice,
    TrainingError,
)
from .imaging.image import Image
from .io.reading import read
from .io.writing import write
from .network.layers import BatchNorm
from .privacy.accounting import Privacy
from .progress import Progress
from .results import FileResult
from .samples import sample
from .trust.response import Response

__version__: str
__all__ = [
    "BatchNorm",
    "CancelledError",
    "Check",
    "Config",
    "Denoiser",
    "DeviceError",
    "FileError",
    "FileResult",
    "Image",
    "InputError",
    "Inspection",
    "Job",
    "MissingPackageError",
    "ModelError",
    "N2VError",
    "N2VWarning",
    "Notice",
    "Privacy",
    "Progress",
    "Response",
    "TrainingError",
    "check",
    "denoise",
    "inspect",
    "load",
    "measure",
    "read",
    "sample",
    "train",
    "write",
    "write_table",
]
