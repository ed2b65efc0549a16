"""Generated cell-like images, for trying n2v without any download.

The numbers here were chosen for looks. Lengths are in pixels, unless they are said to be in cell radii.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from n2v.errors import InputError
from n2v.imaging.image import Image

Shape = tuple[int, ...]

PIXEL_SIZE = 0.2  # micrometres
OPTICAL_BLUR = 0.9  # the sigma of a Gaussian
BACKGROUND_PHOTONS = 1
STAIN_PHOTONS = 14  # where a stain's strength is 1
READ_NOISE = 1.0  # its standard deviation, in photons
SLOW_AMPLIFIER = (0.4, 0.82, 0.4)  # smears noise along the scan line. The squares sum to about 1, so it keeps its level

PLACING_ATTEMPTS = 300
CELL_SPACING = 1.9  # cell radii between centres, at least
CELL_SIZES = (0.8, 1.05)  # cell radii
WOBBLES_PER_RADIUS = 3  # a cell's outline bends on a scale of its radius over this,
WOBBLE_DIVISOR = 12  # and by about its radius over this
NUCLEUS_EDGE = 0.42  # cell radii from the centre
CYTOPLASM_START = 0.45  # the same
MEMBRANE_WIDTH = 1.3
VESICLE_DENSITY = 0.002  # per pixel of cytoplasm
VESICLE_SIGMA = 1.2
VESICLE_STRENGTH = 1.5
CYTOPLASM_STRENGTH = 0.15
FILAMENT_STRENGTH = 0.7
FILAMENT_SCALE = 4  # filaments lie where a random field that is this smooth crosses zero,
FILAMENT_WIDTH = 0.2  # to within this share of its standard deviation
NUCLEUS_STRENGTH = 0.7
CHROMATIN_STRENGTH = 0.18
CHROMATIN_SCALE = 2

FRAME_SECONDS = 1 / 30
NEURON_SPACING = 1.3  # times that of other cells
NEURON_PHOTONS = 1.5  # at rest, and again for each spike
SPIKES_PER_FRAME = 0.01
DECAY_FRAMES = 12


@dataclass(frozen=True, kw_only=True)
class _Scene:
    """One sample's cells and camera."""

    seed: int
    axes: str = "YX"
    shape: Shape = (384, 384)
    """Without the channels."""
    cell_radius: int = 48
    offset: int = 100
    gain: int = 10
    """Counts per photon."""
    dtype: type[np.unsignedinteger] = np.uint16
    line_noise: bool = False
    frames: int = 0
    """Of a movie, in which the cells fire."""


_SCENES = {
    "2d": _Scene(seed=0),
    "3d": _Scene(seed=1, axes="ZYX", shape=(32, 128, 128), cell_radius=20),
    "rgb": _Scene(seed=2, axes="YXC", shape=(256, 256), cell_radius=40, offset=25, gain=7, dtype=np.uint8),
    "line_noise": _Scene(seed=3, line_noise=True),
    "movie": _Scene(seed=4, axes="TYX", shape=(96, 96), cell_radius=7, frames=400),
}


def sample(name: str = "2d", *, noisy: bool = True) -> Image:
    """Generate an image of cells, with or without its noise.

    The noise is a camera's: photon noise and read noise. Each call gives the same pixels, and nothing is downloaded.

    Parameters
    ----------
    name : {"2d", "3d", "rgb", "line_noise", "movie"}, default "2d"
        Which image to make. ``2d`` is a plane of 384 x 384 pixels, ``3d`` a volume of 32 x 128 x 128, and ``rgb`` a
        picture of 256 x 256 with one stain in each of three channels. ``line_noise`` is a plane like ``2d`` whose noise
        is correlated along X, as in some scanning microscopes. ``movie`` is calcium imaging of neurons: 400 frames of
        96 x 96 at 30 Hz, with about two photons in a pixel.
    noisy : bool, default True
        False gives the ground truth: the same cells in the same units, without noise.

    Returns
    -------
    Image
        The pixels, with their axes and a pixel size of 0.2 µm. Noisy pixels are uint16, or uint8 for ``rgb``.
        The ground truth is float32.

    Raises
    ------
    InputError
        If there is no sample of that name.

    Examples
    --------
    >>> import n2v
    >>> image = n2v.sample("rgb")
    >>> image.axes, image.shape, image.dtype.name
    ('YXC', (256, 256, 3), 'uint8')
    >>> n2v.sample("rgb", noisy=False).dtype.name
    'float32'
    """
    if not isinstance(name, str) or name.lower() not in _SCENES:
        raise InputError(f"there is no sample {name!r}; choose from {', '.join(_SCENES)}")
    name = name.lower()
    scene = _SCENES[name]
    rng = np.random.default_rng(scene.seed)
    photons = BACKGROUND_PHOTONS + (_neurons(rng, scene) if scene.frames else _stained_cells(rng, scene))
    pixels = (scene.offset + scene.gain * photons).astype(np.float32)
    if noisy:
        counts = np.rint(pixels + scene.gain * _noise(rng, photons, scene.line_noise))
        pixels = np.clip(counts, 0, np.iinfo(scene.dtype).max).astype(scene.dtype)
    scale = dict.fromkeys("ZYX", PIXEL_SIZE) | {"T": FRAME_SECONDS}
    return Image(pixels, scene.axes, scale=scale, name=f"sample {name}")


def _stained_cells(rng: np.random.Generator, scene: _Scene) -> np.ndarray:
    stains = _stains(rng, scene.shape, scene.cell_radius)
    return STAIN_PHOTONS * (stains if "C" in scene.axes else stains.sum(axis=-1))


def _neurons(rng: np.random.Generator, scene: _Scene) -> np.ndarray:
    """Rings that light up after each spike, in photons."""
    centres = _cell_centres(rng, scene.shape, NEURON_SPACING * scene.cell_radius)
    places = np.moveaxis(np.indices(scene.shape), 0, -1)
    distances = np.stack([np.linalg.norm(places - centre, axis=-1) for centre in centres]) / scene.cell_radius
    rings = ndimage.gaussian_filter(
        np.select([distances < NUCLEUS_EDGE, distances < 1], [0.4, 1]), OPTICAL_BLUR, axes=(1, 2)
    )
    spikes = rng.random((scene.frames, len(centres))) < SPIKES_PER_FRAME
    since = np.subtract.outer(range(scene.frames), range(scene.frames))
    transients = np.tril(np.exp(-np.abs(since) / DECAY_FRAMES)) @ spikes
    return np.asarray(NEURON_PHOTONS * np.tensordot(1 + transients, rings, axes=1))


def _noise(rng: np.random.Generator, photons: np.ndarray, line_noise: bool) -> np.ndarray:
    """A camera's noise, in photons."""
    photon_noise = rng.poisson(photons) - photons
    noise = photon_noise + rng.normal(0, READ_NOISE, photons.shape)
    if line_noise:
        noise = ndimage.convolve1d(noise, SLOW_AMPLIFIER, axis=-1)
    return np.asarray(noise)


def _stains(rng: np.random.Generator, shape: Shape, radius: float) -> np.ndarray:
    """Three stains, channels last: membranes with vesicles, filaments, and nuclei."""
    distance = _distance_from_cells(rng, shape, radius)
    cytoplasm = (distance > CYTOPLASM_START) & (distance < 1)

    seeds = (rng.random(shape) < VESICLE_DENSITY) & cytoplasm
    vesicles = ndimage.gaussian_filter(seeds.astype(float), VESICLE_SIGMA)
    membranes = _ridge((distance - 1) * radius / MEMBRANE_WIDTH) + VESICLE_STRENGTH * vesicles / vesicles.max()

    threads = _ridge(_texture(rng, shape, FILAMENT_SCALE) / FILAMENT_WIDTH)
    filaments = np.where(cytoplasm, CYTOPLASM_STRENGTH + FILAMENT_STRENGTH * threads, 0)

    chromatin = NUCLEUS_STRENGTH + CHROMATIN_STRENGTH * _texture(rng, shape, CHROMATIN_SCALE)
    nuclei = np.where(distance < NUCLEUS_EDGE, np.clip(chromatin, 0, None), 0)

    blurred = [ndimage.gaussian_filter(stain, OPTICAL_BLUR) for stain in (membranes, filaments, nuclei)]
    return np.stack(blurred, axis=-1)


def _distance_from_cells(rng: np.random.Generator, shape: Shape, radius: float) -> np.ndarray:
    """Each pixel's distance from the nearest cell's centre, on a scale that puts that cell's membrane at 1."""
    wobble = np.stack([_texture(rng, shape, radius / WOBBLES_PER_RADIUS) for _ in shape]) * radius / WOBBLE_DIVISOR
    places = np.moveaxis(np.indices(shape, np.float32) + wobble, 0, -1)
    distance = np.full(shape, np.inf, np.float32)
    for centre in _cell_centres(rng, shape, radius):
        own_radius = radius * rng.uniform(*CELL_SIZES)
        from_centre = np.linalg.norm(places - centre.astype(np.float32), axis=-1)
        distance = np.minimum(distance, from_centre / own_radius)
    return distance


def _cell_centres(rng: np.random.Generator, shape: Shape, radius: float) -> list[np.ndarray]:
    centres: list[np.ndarray] = []
    for centre in rng.uniform(0, shape, (PLACING_ATTEMPTS, len(shape))):
        if all(np.linalg.norm(centre - other) > CELL_SPACING * radius for other in centres):
            centres.append(centre)
    return centres


def _texture(rng: np.random.Generator, shape: Shape, sigma: float) -> np.ndarray:
    """A smooth random field with a standard deviation of 1."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return np.asarray(field / field.std())


def _ridge(offset: np.ndarray) -> np.ndarray:
    """1 where the offset is zero, fading to each side."""
    return np.asarray(np.exp(-(offset**2)))
