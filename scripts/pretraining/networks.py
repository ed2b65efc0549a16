"""The denoiser that is told the noise, and the estimator that tells it. Each serves planes and volumes.

Images are (examples, planes, Z, Y, X), with one slice for a plane. Every operation has rank 4, as Apple GPUs need.
The weights rely on every number here.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import torch
from description import BLOCK, band_shape, told_size
from torch import Tensor, nn
from torch.nn import functional

FAR = 21  # pixels on a side: the mean against which shapes are seen
NOISE_WINDOW = 9  # averaged twice over this, the noise is known to a tenth, and changes smoothly
SLICES = 3  # the depth of both windows in a volume
SHARE_OF_SHAPES = 0.01  # a floor of the unit, so that no input is much above a hundred units
SHARE_OF_CHANGE = 0.1  # another, for a frame without a photon whose neighbours have some
SHARE_OF_INTENSITY = 1e-6  # ten times float32's rounding, which must not pass for detail
CLIP_LIMIT = 40.0  # units. Frames that differ by more have nothing to tell about each other
# A mean of more frames has less noise, so it is amplified more: the frame, the pairs of means, the long mean, shapes.
TIME_GAINS = (0.5, 1, 1, 1, 1, 1.5, 1.5, 2, 2, 3, 3, 4, 2)
SHARE_GAIN = 4  # so that a few steps of training can take the whole of the longest mean
CODE = 64  # numbers into which the description is turned
LEAST_VARIANCE = 1e-30

WIDTHS = (32, 64, 96, 96)  # filters at a half, a quarter, an eighth and a sixteenth of the size
DOWN = (1, 2, 2, 1)  # convolutions at each of these on the way down,
UP = (2, 1, 1)  # and up
ESTIMATOR_WIDTHS = (48, 64, 96)
GLANCES = 4  # ways in which the estimator weighs the places of an image
ESTIMATOR_CODE = 256


def box(x: Tensor, side: int, slices: int = 1) -> Tensor:
    """The sliding mean of (examples, Z, Y, X). What lies beyond the edges does not count."""
    for window in ((side, 1), (1, side)):
        x = functional.avg_pool2d(x, window, 1, (window[0] // 2, window[1] // 2), count_include_pad=False)
    if slices > 1 and x.shape[1] > 1:
        rows = x.flatten(2)[:, None]
        x = functional.avg_pool2d(rows, (slices, 1), 1, (slices // 2, 0), count_include_pad=False).view_as(x)
    return x


class LocalUnits(NamedTuple):
    """A frame against its surroundings, which neither a gain nor an offset changes."""

    base: Tensor
    far: Tensor
    unit: Tensor


def local_units(noisy: Tensor) -> LocalUnits:
    """Two means around each pixel, and the size of the finest detail there."""
    own = noisy[:, 0]
    base = box(own, 3)
    far = box(own, FAR, SLICES)
    detail = own - base
    energy = (detail - box(detail, 3)) ** 2 + (SHARE_OF_SHAPES * (own - far)) ** 2
    if noisy.shape[1] > 1:
        energy = energy + (SHARE_OF_CHANGE * (own - noisy[:, -1])) ** 2
    energy = box(box(energy, NOISE_WINDOW, SLICES), NOISE_WINDOW, SLICES)
    return LocalUnits(base, far, torch.sqrt(energy + (SHARE_OF_INTENSITY * base) ** 2 + LEAST_VARIANCE))


def as_slices(planes: list[Tensor]) -> Tensor:
    """From planes of (examples, Z, Y, X) to (examples * Z, planes, Y, X), with the planes last in memory."""
    return torch.stack(planes, -1).flatten(0, 1).permute(0, 3, 1, 2)


class Layer(nn.Module):
    """A convolution in the plane or along Z, then a gain and a bias that follow the noise, then a ReLU.

    For a given noise, the gain and the bias fold into ordinary weights.
    """

    def __init__(self, inputs: int, filters: int, *, side: int = 3, stride: int = 1, along_z: bool = False) -> None:
        super().__init__()
        self.along_z = along_z
        self.stride = stride
        self.kernel = nn.Parameter(torch.empty(filters, inputs, side, 1 if along_z else side))
        if along_z:  # it begins by changing nothing, so that volumes can start from the weights for planes
            nn.init.dirac_(self.kernel)
        else:
            nn.init.kaiming_normal_(self.kernel)
        self.bias = nn.Parameter(torch.zeros(filters))
        self.steering = nn.Parameter(torch.zeros(2 * filters, CODE))

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        """``code`` has a row for each example, and ``x`` one for each of their slices."""
        examples, (slices, inputs, rows, columns) = len(code), x.shape
        if self.along_z:
            x = x.permute(0, 2, 3, 1).reshape(examples, -1, rows * columns, inputs).permute(0, 3, 1, 2)
        padding = [(side - 1) // 2 for side in self.kernel.shape[2:]]
        x = functional.conv2d(x, self.kernel.to(x.dtype), stride=self.stride, padding=padding)
        log_gain, bias = functional.linear(code, self.steering)[:, None].chunk(2, -1)
        pixels = x.permute(0, 2, 3, 1).reshape(examples, -1, len(self.bias))
        pixels = torch.addcmul((self.bias + bias).to(x.dtype), pixels, log_gain.exp().to(x.dtype)).relu_()
        return pixels.view(slices, rows // self.stride, columns // self.stride, -1).permute(0, 3, 1, 2)


class Block(nn.Module):
    """The convolutions at one size. In a volume, one along Z follows the first."""

    def __init__(self, rank: int, inputs: int, filters: int, count: int) -> None:
        super().__init__()
        self.in_plane = nn.ModuleList(Layer(filters if index else inputs, filters) for index in range(count))
        self.along_z = Layer(filters, filters, along_z=True) if rank == 3 else None

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        """As for a layer."""
        for index, layer in enumerate(self.in_plane):
            x = layer(x, code)
            if self.along_z is not None and index == 0:
                x = self.along_z(x, code)
        return x


def half_precision(x: Tensor) -> Tensor:
    """On a GPU. Local units leave room for it."""
    return x.half() if x.is_cuda else x


class Denoiser(nn.Module):
    """A U-Net in local units. It begins at half the size, and gives the pixels of each 2 x 2 block as channels."""

    def __init__(self, rank: int, is_movie: bool) -> None:
        super().__init__()
        planes = 3 + is_movie * len(TIME_GAINS)
        self.reading = nn.Sequential(
            nn.Linear(told_size(rank), 2 * CODE), nn.SiLU(), nn.Linear(2 * CODE, CODE), nn.Tanh()
        )
        self.input_steering = nn.Parameter(torch.zeros(planes, CODE))
        self.output_steering = nn.Parameter(torch.zeros(1, CODE))
        self.first = Layer(planes, WIDTHS[0], side=4, stride=2)
        self.first_along_z = Layer(WIDTHS[0], WIDTHS[0], along_z=True) if rank == 3 else None
        self.down = nn.ModuleList(map(Block, [rank] * len(DOWN), (WIDTHS[0], *WIDTHS), WIDTHS, DOWN))
        self.up = nn.ModuleList(map(Block, [rank] * len(UP), WIDTHS, WIDTHS, UP))
        narrowings = (torch.randn(low, high, 1, 1) / high**0.5 for low, high in itertools.pairwise(WIDTHS))
        self.narrow = nn.ParameterList(narrowings)
        self.head = nn.Parameter(0.002 * torch.randn((2 + is_movie) * 4, WIDTHS[0], 3, 3))
        self.head_bias = nn.Parameter(torch.zeros(len(self.head)))

    def forward(self, noisy: Tensor, level: Tensor, told: Tensor) -> Tensor:
        """The estimate of the first plane. ``level`` and ``told`` are as in ``examples.Examples``."""
        own = noisy[:, 0]
        base, far, unit = local_units(noisy)
        planes = [(own - base) / unit, (own - far) / unit, (level > 0) * 4 * (level - unit) / (level + unit)]
        if is_movie := noisy.shape[1] > 1:
            longest = noisy[:, -1]
            changes = torch.cat([noisy[:, :-1] - longest[:, None], (longest - far)[:, None]], 1) / unit[:, None]
            changes = changes.clamp(-CLIP_LIMIT, CLIP_LIMIT).unbind(1)
            planes += [gain * change for gain, change in zip(TIME_GAINS, changes, strict=True)]

        # Smooth noise is larger than its finest detail, by a factor whose logarithm is the first number that is told.
        code = self.reading(told)
        log_size = told[:, :1]
        log_gains = functional.linear(code, self.input_steering)
        log_gains = log_gains - torch.cat([log_size / 2, log_size, 0 * log_size, *[log_size] * (len(planes) - 3)], 1)
        gains = log_gains.exp().repeat_interleave(own.shape[1], 0)[..., None, None]
        outputs = self.u_net(half_precision(as_slices(planes) * gains), code).float()
        outputs = functional.pixel_shuffle(outputs, 2).unflatten(0, (len(own), -1)).unbind(2)

        size = (log_size + functional.linear(code, self.output_steering)).exp()[..., None, None]
        estimate = base + unit * size * outputs[0]
        if is_movie:  # the longest mean's fine detail skips the U-Net
            towards_longest = torch.clamp(longest - base, -CLIP_LIMIT * unit, CLIP_LIMIT * unit)
            estimate = estimate + SHARE_GAIN * outputs[2] * towards_longest
        # The gate can close to the last digit, which keeps the measurement beside what is far brighter than the noise.
        gate = 2 * torch.sigmoid(2 * outputs[1])
        return own + gate * (estimate - own)

    def u_net(self, x: Tensor, code: Tensor) -> Tensor:
        """From the planes that it sees to the channels of its head."""
        x = self.first(x, code)
        if self.first_along_z is not None:
            x = self.first_along_z(x, code)
        skips = []
        for level, block in enumerate(self.down):
            x = block(functional.avg_pool2d(x, 2) if level else x, code)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = functional.conv2d(x, self.narrow[level].to(x.dtype))
            x = self.up[level](functional.interpolate(x, scale_factor=2) + skips[level], code)
        return functional.conv2d(x, self.head.to(x.dtype), self.head_bias.to(x.dtype), padding=1)


class Estimate(NamedTuple):
    """Each value comes with the logarithm of its expected error."""

    traits: Tensor
    """The spectrum's bands, and then the tails."""
    traits_error: Tensor
    log_variances: Tensor
    """Of the noise's finest detail in each block."""
    log_variances_error: Tensor


class Estimator(nn.Module):
    """Finds the places where the noise shows best, and describes it from those. It takes images of any size."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        widths = ESTIMATOR_WIDTHS
        self.first = Layer(3, widths[0], side=6, stride=2)
        self.down = nn.ModuleList(Block(rank, *pair, 2) for pair in zip((widths[0], *widths), widths, strict=False))
        self.glances = nn.Linear(widths[-1], GLANCES)
        self.summary = nn.Sequential(nn.Linear(GLANCES * widths[-1], ESTIMATOR_CODE), nn.SiLU())
        self.traits = nn.Sequential(
            nn.Linear(ESTIMATOR_CODE, ESTIMATOR_CODE),
            nn.SiLU(),
            nn.Linear(ESTIMATOR_CODE, 2 * (math.prod(band_shape(rank)) + 1)),
        )
        self.hint = nn.Linear(ESTIMATOR_CODE, widths[-1])
        self.variances = nn.Sequential(nn.Linear(widths[-1], widths[-1]), nn.SiLU(), nn.Linear(widths[-1], 2))
        for name, parameter in self.named_parameters():
            parameter.requires_grad = not name.endswith("steering")  # nothing is told here

    def forward(self, noisy: Tensor) -> Estimate:
        """Of the first plane."""
        own = noisy[:, 0]
        base, far, unit = local_units(noisy[:, :1])
        shapes = (own - far) / unit
        x = half_precision(as_slices([(own - base) / unit, shapes / 8, torch.asinh(shapes) / 2]))
        nothing = own.new_zeros(len(own), CODE)
        x = self.first(x, nothing)
        for level, block in enumerate(self.down):
            x = block(functional.avg_pool2d(x, 2) if level else x, nothing)
        places = x.permute(0, 2, 3, 1).reshape(len(own), -1, x.shape[1]).float()
        summary = self.summary(torch.bmm(self.glances(places).softmax(1).mT, places).flatten(1))
        traits, traits_error = self.traits(summary).chunk(2, -1)
        log_units = functional.avg_pool2d(unit**2, BLOCK).log()
        shares, error = self.variances(places + self.hint(summary)[:, None]).view(*log_units.shape, 2).unbind(-1)
        return Estimate(traits, traits_error, log_units + shares, error)
