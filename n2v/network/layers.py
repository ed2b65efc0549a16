"""Layers for 2D and 3D whose arithmetic suits the device, with the weights of the stock layers.

Apple's GPU plugin has no 3-D convolution or pooling, and on CPUs they are slow. So outside the cuda
profile a volume is handled as a batch of planes for Y and X, and as one long image for Z.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from n2v.network.runtime import keras, tf

Tensor = Any
Layer: Any = keras.layers.Layer
BatchNormalization: Any = keras.layers.BatchNormalization


def _shape(x: Tensor) -> list[Any]:
    """Python numbers where they are known, so that most graphs need no shape arithmetic."""
    return list(keras.ops.shape(x))


def _as_planes(x: Tensor) -> Tensor:
    batch, depth, *rest = _shape(x)
    return tf.reshape(x, [batch * depth, *rest])


def _as_columns(x: Tensor) -> Tensor:
    batch, depth, height, width, channels = _shape(x)
    return tf.reshape(x, [batch, depth, height * width, channels])


def _conv2d(x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
    if x.shape[0] == 1:  # oneDNN has a thousand times slower kernel for a batch of one
        return _conv2d(tf.concat([x, x], 0), kernel, bias)[:1]
    y = tf.nn.conv2d(x, kernel, 1, "SAME")
    return y if bias is None else tf.nn.bias_add(y, bias)


def _shifted(planes: Tensor, batch: Any, by: int) -> Tensor:
    """Give each plane the content of the one ``by`` further along Z in its volume, or zeros."""
    if by == 0:
        return planes
    shape = _shape(planes)
    padded = tf.pad(tf.reshape(planes, [batch, -1, math.prod(shape[1:])]), [(0, 0), (max(-by, 0), max(by, 0)), (0, 0)])
    return tf.reshape(tf.split(padded, [by, -1] if by > 0 else [-1, -by], 1)[by > 0], shape)


class _Spatial(Layer):
    def __init__(self, size: Sequence[int], profile: str, **options: Any) -> None:
        super().__init__(**options)
        self.size, self.profile = tuple(size), profile

    def resize(self, axis: int, length: int) -> int:
        return length

    def compute_output_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        sides = (n and self.resize(axis, n) for axis, n in enumerate(shape[1:-1]))
        return (shape[0], *sides, getattr(self, "filters", shape[-1]))


class Conv(_Spatial):
    """A convolution that keeps the size, with zeros beyond the edges."""

    def __init__(self, filters: int, size: Sequence[int], profile: str, *, relu: bool = False, **options: Any) -> None:
        super().__init__(size, profile, **options)
        self.filters, self.relu = filters, relu

    def build(self, shape: Sequence[Any]) -> None:
        self.kernel = self.add_weight(name="kernel", shape=(*self.size, shape[-1], self.filters), initializer="zeros")
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, x: Tensor) -> Tensor:
        kernel, bias = (keras.ops.cast(weight, x.dtype) for weight in (self.kernel, self.bias))
        activate = tf.nn.relu if self.relu else lambda y: y
        if len(self.size) == 2:
            return activate(_conv2d(x, kernel, bias))
        if self.profile == "cuda":
            return activate(tf.nn.bias_add(tf.nn.conv3d(x, kernel, [1] * 5, "SAME"), bias))
        *sides, channels = _shape(x)
        depth, *plane = self.size
        if depth > 1 and plane == [1, 1]:
            y = _conv2d(_as_columns(x), tf.reshape(kernel, [depth, 1, channels, self.filters]), bias)
        elif channels < 8 or depth == 1:  # each slice gets its neighbours in Z as further channels
            stacked = tf.concat([_shifted(_as_planes(x), sides[0], z - depth // 2) for z in range(depth)], -1)
            kernel = tf.transpose(kernel, (1, 2, 0, 3, 4)) if depth > 1 else kernel
            y = _conv2d(stacked, tf.reshape(kernel, [*plane, depth * channels, self.filters]), bias)
        else:  # with more channels it is faster to convolve with each plane of the kernel, and shift the results
            kernels = (tf.reshape(part, kernel.shape[1:]) for part in tf.split(kernel, depth))
            parts = [_conv2d(_as_planes(x), part, None if z != depth // 2 else bias) for z, part in enumerate(kernels)]
            y = tf.add_n([_shifted(part, sides[0], z - depth // 2) for z, part in enumerate(parts)])
        return tf.reshape(activate(y), [*sides, self.filters])


class Pool(_Spatial):
    """Max or average pooling. With ``same``, and a stride of one, the size is kept."""

    def __init__(
        self, kind: str, size: Sequence[int], stride: Sequence[int], profile: str, *, same: bool = False, **options: Any
    ) -> None:
        super().__init__(size, profile, **options)
        self.kind, self.stride, self.same = kind, tuple(stride), same

    def resize(self, axis: int, length: int) -> int:
        return length if self.same else (length - self.size[axis]) // self.stride[axis] + 1

    def call(self, x: Tensor) -> Tensor:
        pool, padding = (tf.nn.max_pool if self.kind == "max" else tf.nn.avg_pool), "SAME" if self.same else "VALID"
        if len(self.size) == 2 or self.profile == "cuda":
            return pool(x, self.size, self.stride, padding, "NHWC" if len(self.size) == 2 else "NDHWC")
        batch, depth, *_ = _shape(x)
        planes = pool(_as_planes(x), self.size[1:], self.stride[1:], padding)
        rest = _shape(planes)[1:]
        x = tf.reshape(planes, [batch, depth, *rest])
        if self.size[0] == 1:
            return x
        columns = pool(_as_columns(x), (self.size[0], 1), (self.stride[0], 1), padding)
        return tf.reshape(columns, [batch, self.resize(0, depth), *rest])


class Upsample(_Spatial):
    """Nearest-neighbour upsampling. The stock layer's gradient goes through a tensor of rank 12."""

    def resize(self, axis: int, length: int) -> int:
        return length * self.size[axis]

    def call(self, x: Tensor) -> Tensor:
        shape = _shape(x)
        for axis in range(len(self.size), 0, -1):
            if (factor := self.size[axis - 1]) > 1:
                rows = tf.reshape(x, [math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :])])
                x = tf.concat([rows] * factor, 1)
                shape[axis] = shape[axis] * factor
        return tf.reshape(x, shape)


@keras.saving.register_keras_serializable(package="n2v")
class BatchNorm(BatchNormalization):
    """``keras.layers.BatchNormalization`` that also runs on Apple GPUs in 3D.

    A 5-D input is normalised as a 4-D one with the batch and Z axes merged, which changes no statistic.
    Arguments, weights, outputs and gradients are those of the stock layer.
    """

    def __init__(self, axis: int = -1, *args: Any, **options: Any) -> None:
        super().__init__(axis, *args, **options)
        self.feature_axis = axis

    def build(self, input_shape: Sequence[Any]) -> None:
        if len(input_shape) != 5:
            super().build(input_shape)
            return
        features = input_shape[self.feature_axis]
        self.axis = -1
        super().build((None, None, None, features))
        self.input_spec = keras.InputSpec(ndim=5, axes={self.feature_axis: features})

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if len(inputs.shape) != 5:
            return super().call(inputs, training=training, mask=mask)
        last = self.feature_axis in (-1, 4)
        x = inputs if last else keras.ops.moveaxis(inputs, self.feature_axis, -1)
        mask = None if mask is None else _as_planes(mask)
        y = tf.reshape(super().call(_as_planes(x), training=training, mask=mask), _shape(x))
        return y if last else keras.ops.moveaxis(y, -1, self.feature_axis)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.feature_axis}
