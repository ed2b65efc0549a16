"""Layers for 2D and 3D whose arithmetic suits the device, with the weights of the stock layers.

Apple's GPU plugin has no 3-D convolution or pooling, and on CPUs they are slow. So outside the cuda
profile a volume is handled as a batch of planes for Y and X, and as images whose columns run along Z.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from n2v.model.graph import Op
from n2v.network.backend import Tensor, keras, tf

# Metal is reported to give wrong values, and no error, where an axis is too long for a 16-bit index: in the outputs
# for a long side (TensorFlow's issue 71577), and in the kernel's gradient for a large batch (PyTorch's pull request
# 193577).
LONGEST_AXIS = 2**16 - 1

Operation = Callable[[Tensor], Tensor]

Shape = Sequence[int | None]

STACKING_LIMIT = 8  # from this many channels on, stacking slices is slower than convolving with each kernel plane
_VOLUME_NDIM = 5  # batch, Z, Y, X and channels
_SWAP_Z_AND_Y = (0, 2, 1, 3, 4)

Layer: Any = keras.layers.Layer
BatchNormalization: Any = keras.layers.BatchNormalization


class _Slide(NamedTuple):
    """How an operation slides along one axis."""

    size: int = 1
    stride: int = 1
    same: bool = False
    """Whether the length is kept, which needs a stride of one."""


def _within_limit(operation: Operation, x: Tensor, slides: Sequence[_Slide]) -> Tensor:
    """``operation(x)``, in pieces if an axis is too long. There is a slide for each axis before the channels.

    A length that is unknown when the graph is traced cannot be cut, so the graph raises an error if it is too long.
    """
    for axis, slide in enumerate(slides):
        if (x.shape[axis] or 0) > LONGEST_AXIS:
            return _in_pieces(lambda piece: _within_limit(operation, piece, slides), x, axis, slide)
    if not x.shape.is_fully_defined():
        shape = tf.shape(x)
        tf.Assert(tf.reduce_max(shape) <= LONGEST_AXIS, ["An Apple GPU cannot take this shape at once:", shape])
    return operation(x)


def _in_pieces(operation: Operation, x: Tensor, axis: int, slide: _Slide) -> Tensor:
    def part(tensor: Tensor, start: int, stop: int) -> Tensor:
        return tensor[*[slice(None)] * axis, start:stop]

    length = x.shape[axis]
    outputs = length if slide.same else (length - slide.size) // slide.stride + 1
    outputs_per_piece = (LONGEST_AXIS - 2 * slide.size) // slide.stride
    pieces = []
    for first in range(0, outputs, outputs_per_piece):
        stop = min(first + outputs_per_piece, outputs)
        if slide.same:  # what the padding at a cut has touched is cropped away
            start = max(first - slide.size, 0)
            widened = operation(part(x, start, stop + slide.size))
            pieces.append(part(widened, first - start, stop - start))
        else:
            pieces.append(operation(part(x, first * slide.stride, (stop - 1) * slide.stride + slide.size)))
    return tf.concat(pieces, axis)


def _shape(x: Tensor) -> list[Tensor]:
    """Python numbers where they are known, so that most graphs need no shape arithmetic."""
    return list(keras.ops.shape(x))


def _as_planes(x: Tensor) -> Tensor:
    batch, depth, *rest = _shape(x)
    return tf.reshape(x, [batch * depth, *rest])


def may_need_pieces(shape: Sequence[int]) -> bool:
    """Whether the metal profile may have to cut up a network's input, for which the graph must know its shape."""
    lengths = list(shape)
    if len(shape) == _VOLUME_NDIM:
        batch, depth, height, *_ = shape
        lengths += [batch * depth, batch * height]
    return 2 * max(lengths) > LONGEST_AXIS  # the padding in a network at most doubles a side


def _conv2d(x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    if x.shape[0] == 1:  # oneDNN has a thousand times slower kernel for a batch of one
        return _conv2d(tf.concat([x, x], 0), kernel, bias)[:1]
    y = tf.nn.conv2d(x, kernel, 1, "SAME")
    return y if bias is None else tf.nn.bias_add(y, bias)


def _shifted(planes: Tensor, batch: Tensor, by: int) -> Tensor:
    """Give each plane the content of the one ``by`` further along Z in its volume, or zeros."""
    if by == 0:
        return planes
    shape = _shape(planes)
    volumes = tf.reshape(planes, [batch, -1, math.prod(shape[1:])])
    if by > 0:
        _, kept = tf.split(tf.pad(volumes, [(0, 0), (0, by), (0, 0)]), [by, -1], 1)
    else:
        kept, _ = tf.split(tf.pad(volumes, [(0, 0), (-by, 0), (0, 0)]), [-1, -by], 1)
    return tf.reshape(kept, shape)


class _Spatial(Layer):
    """A layer with one size per spatial axis."""

    def __init__(self, size: Sequence[int], profile: str, **options: Any) -> None:
        super().__init__(**options)
        self.size = tuple(size)
        self.is_native = len(size) == 2 or profile == "cuda"
        self.is_limited = profile == "metal"

    def _slide(
        self, operation: Operation, images: Tensor, size: Sequence[int], stride: Sequence[int], *, same: bool
    ) -> Tensor:
        """Every 2-D convolution and pool goes through here."""
        if not self.is_limited:
            return operation(images)
        slides = [_Slide(side, step, same) for side, step in zip(size, stride, strict=True)]
        return _within_limit(operation, images, [_Slide(), *slides])

    def _along_z(self, operation: Operation, x: Tensor, new_depth: Tensor) -> Tensor:
        """Apply a 2-D operation to images whose columns run along Z."""
        batch, depth, height, width, channels = _shape(x)
        if not self.is_limited and x.shape[0] != 1:  # one very wide image for each volume needs no copy
            y = operation(tf.reshape(x, [batch, depth, height * width, channels]))
            return tf.reshape(y, [batch, new_depth, height, width, y.shape[-1]])
        y = operation(tf.reshape(tf.transpose(x, _SWAP_Z_AND_Y), [batch * height, depth, width, channels]))
        return tf.transpose(tf.reshape(y, [batch, height, new_depth, width, y.shape[-1]]), _SWAP_Z_AND_Y)

    def resized(self, axis: int, length: int) -> int:
        return length

    def compute_output_shape(self, shape: Shape) -> Shape:
        sides = [None if length is None else self.resized(axis, length) for axis, length in enumerate(shape[1:-1])]
        return (shape[0], *sides, shape[-1])


class Conv(_Spatial):
    """A convolution that keeps the size, with zeros beyond the edges."""

    def __init__(self, filters: int, size: Sequence[int], profile: str, *, relu: bool = False, **options: Any) -> None:
        super().__init__(size, profile, **options)
        self.filters = filters
        self.relu = relu

    def build(self, shape: Shape) -> None:
        """Make the weights. Their values always come from a model."""
        self.kernel = self.add_weight(name="kernel", shape=(*self.size, shape[-1], self.filters), initializer="zeros")
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def compute_output_shape(self, shape: Shape) -> Shape:
        """Only the channels change."""
        return (*shape[:-1], self.filters)

    def call(self, x: Tensor) -> Tensor:
        """Convolve."""
        kernel = keras.ops.cast(self.kernel, x.dtype)
        bias = keras.ops.cast(self.bias, x.dtype)
        if len(self.size) == 2:
            return self._activated(self._on_images(x, kernel, bias))
        if self.is_native:
            return self._activated(tf.nn.bias_add(tf.nn.conv3d(x, kernel, [1] * 5, "SAME"), bias))
        *sides, channels = _shape(x)
        depth, *plane = self.size
        if depth > 1 and plane == [1, 1]:
            column = tf.reshape(kernel, [depth, 1, channels, self.filters])
            return self._along_z(lambda images: self._activated(self._on_images(images, column, bias)), x, sides[1])
        if depth == 1 or channels < STACKING_LIMIT:
            y = self._on_stacked_slices(x, kernel, bias)
        else:
            y = self._plane_by_plane(x, kernel, bias)
        return tf.reshape(self._activated(y), [*sides, self.filters])

    def _activated(self, y: Tensor) -> Tensor:
        return tf.nn.relu(y) if self.relu else y

    def _on_images(self, images: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return self._slide(lambda x: _conv2d(x, kernel, bias), images, kernel.shape[:2], (1, 1), same=True)

    def _on_stacked_slices(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """Each slice gets its neighbours in Z as further channels."""
        batch, *_, channels = _shape(x)
        depth, *plane = self.size
        stacked = tf.concat([_shifted(_as_planes(x), batch, z - depth // 2) for z in range(depth)], -1)
        if depth > 1:
            kernel = tf.transpose(kernel, (1, 2, 0, 3, 4))
        return self._on_images(stacked, tf.reshape(kernel, [*plane, depth * channels, self.filters]), bias)

    def _plane_by_plane(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """Convolve with each plane of the kernel, and add the shifted results."""
        batch = _shape(x)[0]
        middle = self.size[0] // 2
        kernels = [tf.reshape(plane, kernel.shape[1:]) for plane in tf.split(kernel, self.size[0])]
        parts = [
            self._on_images(_as_planes(x), plane, bias if z == middle else None) for z, plane in enumerate(kernels)
        ]
        return tf.add_n([_shifted(part, batch, z - middle) for z, part in enumerate(parts)])


class Pool(_Spatial):
    """Max or average pooling. With ``same``, and a stride of one, the size is kept."""

    def __init__(
        self, op: str, size: Sequence[int], stride: Sequence[int], profile: str, *, same: bool = False, **options: Any
    ) -> None:
        super().__init__(size, profile, **options)
        self.op = Op(op)  # given as text, which a Keras file can hold
        self.stride = tuple(stride)
        self.same = same
        self.goes_axis_by_axis = same and self.op is Op.AVERAGE and profile == "cpu"

    def resized(self, axis: int, length: int) -> int:
        """The output's length along an axis."""
        return length if self.same else (length - self.size[axis]) // self.stride[axis] + 1

    def call(self, x: Tensor) -> Tensor:
        """Pool."""
        if self.goes_axis_by_axis:
            return self._axis_by_axis(x)
        if len(self.size) == 2:
            return self._on_images(x, self.size, self.stride)
        if self.is_native:
            return self._pooled(x, self.size, self.stride)
        batch, depth, *_ = _shape(x)
        planes = self._on_images(_as_planes(x), self.size[1:], self.stride[1:])
        plane = _shape(planes)[1:]
        x = tf.reshape(planes, [batch, depth, *plane])
        if self.size[0] == 1:
            return x
        size = (self.size[0], 1)
        stride = (self.stride[0], 1)
        return self._along_z(lambda images: self._on_images(images, size, stride), x, self.resized(0, depth))

    def _axis_by_axis(self, x: Tensor) -> Tensor:
        """A CPU pools many channels as quickly as one, so all that lies after an axis counts as channels."""
        *leading, y_axis, x_axis, channels = range(len(x.shape))
        for axis, side in enumerate(self.size[:-1], start=1):
            x = self._along(x, axis, side)
        if self.size[-1] == 1:
            return x
        swap = [*leading, x_axis, y_axis, channels]
        return tf.transpose(self._along(tf.transpose(x, swap), y_axis, self.size[-1]), swap)

    def _along(self, x: Tensor, axis: int, side: int) -> Tensor:
        if side == 1:
            return x
        shape = _shape(x)
        columns = tf.reshape(x, [math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :])])
        return tf.reshape(self._pooled(columns, (side, 1), (1, 1)), shape)

    def _on_images(self, images: Tensor, size: Sequence[int], stride: Sequence[int]) -> Tensor:
        return self._slide(lambda x: self._pooled(x, size, stride), images, size, stride, same=self.same)

    def _pooled(self, x: Tensor, size: Sequence[int], stride: Sequence[int]) -> Tensor:
        pool = tf.nn.max_pool if self.op is Op.MAX else tf.nn.avg_pool
        return pool(x, size, stride, "SAME" if self.same else "VALID", "NHWC" if len(size) == 2 else "NDHWC")


class PadVolume(_Spatial):
    """Zeros after the end of each axis. The stock layer pads at rank 5, where Apple GPUs corrupt large tensors."""

    def resized(self, axis: int, length: int) -> int:
        """The output's length along an axis."""
        return length + self.size[axis]

    def call(self, x: Tensor) -> Tensor:
        """Pad the planes, and then the list of them."""
        batch, depth, *_ = _shape(x)
        slices, rows, columns = self.size
        planes = tf.pad(_as_planes(x), [(0, 0), (0, rows), (0, columns), (0, 0)])
        plane = _shape(planes)[1:]
        volumes = tf.pad(tf.reshape(planes, [batch, depth, math.prod(plane)]), [(0, 0), (0, slices), (0, 0)])
        return tf.reshape(volumes, [batch, depth + slices, *plane])


class Upsample(_Spatial):
    """Nearest-neighbour upsampling. The stock layer's gradient goes through a tensor of rank 12."""

    def resized(self, axis: int, length: int) -> int:
        """The output's length along an axis."""
        return length * self.size[axis]

    def call(self, x: Tensor) -> Tensor:
        """Along each axis, from the last to the first, repeat everything that lies after it."""
        shape = _shape(x)
        for axis, factor in reversed(list(enumerate(self.size, start=1))):
            if factor > 1:
                rows = tf.reshape(x, [math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :])])
                x = tf.concat([rows] * factor, 1)
                shape[axis] = shape[axis] * factor
        return tf.reshape(x, shape)


@keras.saving.register_keras_serializable(package="n2v")
class BatchNorm(BatchNormalization):
    """``keras.layers.BatchNormalization`` that also runs on Apple GPUs in 3D.

    A 5-D input is normalised as a 4-D one with the batch and Z axes merged, which changes no statistic.
    Weights, outputs and gradients are those of the stock layer.

    Parameters
    ----------
    axis : int
        The axis of the features.
    *args, **options
        The other arguments of ``keras.layers.BatchNormalization``.

    Examples
    --------
    >>> import n2v
    >>> import numpy as np
    >>> layer = n2v.BatchNorm(momentum=0.9)
    >>> tuple(layer(np.ones((2, 4, 8, 8, 3), "float32")).shape)
    (2, 4, 8, 8, 3)
    """

    def __init__(self, axis: int = -1, *args: Any, **options: Any) -> None:
        super().__init__(axis, *args, **options)
        self.feature_axis = axis

    def build(self, input_shape: Shape) -> None:
        """Make the weights. Keras calls this."""
        if len(input_shape) != _VOLUME_NDIM:
            super().build(input_shape)
            return
        features = input_shape[self.feature_axis]
        self.axis = -1
        super().build((None, None, None, features))
        self.input_spec = keras.InputSpec(ndim=_VOLUME_NDIM, axes={self.feature_axis: features})

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        """Normalise a batch. Keras calls this."""
        if len(inputs.shape) != _VOLUME_NDIM:
            return super().call(inputs, training=training, mask=mask)
        features_are_last = self.feature_axis in (-1, _VOLUME_NDIM - 1)
        x = inputs if features_are_last else keras.ops.moveaxis(inputs, self.feature_axis, -1)
        if mask is not None:
            mask = _as_planes(mask)
        y = tf.reshape(super().call(_as_planes(x), training=training, mask=mask), _shape(x))
        return y if features_are_last else keras.ops.moveaxis(y, -1, self.feature_axis)

    def get_config(self) -> dict[str, Any]:
        """The arguments that rebuild the layer. Keras calls this."""
        return {**super().get_config(), "axis": self.feature_axis}
