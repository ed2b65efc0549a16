"""Keeping convolutions and pools within the size that an Apple GPU computes correctly.

Metal is reported to give wrong values, and no error, where an axis is too long for a 16-bit index: in the outputs for a
long side (TensorFlow's issue 71577), and in the kernel's gradient for a large batch (PyTorch's pull request 193577).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from n2v.network.backend import Tensor, tf

LONGEST_AXIS = 2**16 - 1

Operation = Callable[[Tensor], Tensor]


class Window(NamedTuple):
    """How an operation slides along one axis."""

    size: int = 1
    stride: int = 1
    same: bool = False
    """Whether the length is kept, which needs a stride of one."""


def within_limit(operation: Operation, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """``operation(x)``, in pieces if an axis is too long. There is a window for each axis before the channels.

    A length that is unknown when the graph is traced cannot be cut, so the graph raises an error if it is too long.
    """
    for axis, window in enumerate(windows):
        if (x.shape[axis] or 0) > LONGEST_AXIS:
            return _in_pieces(lambda piece: within_limit(operation, piece, windows), x, axis, window)
    if not x.shape.is_fully_defined():
        shape = tf.shape(x)
        tf.Assert(tf.reduce_max(shape) <= LONGEST_AXIS, ["An Apple GPU cannot take this shape at once:", shape])
    return operation(x)


def _in_pieces(operation: Operation, x: Tensor, axis: int, window: Window) -> Tensor:
    def part(tensor: Tensor, start: int, stop: int) -> Tensor:
        return tensor[*[slice(None)] * axis, start:stop]

    length = x.shape[axis]
    outputs = length if window.same else (length - window.size) // window.stride + 1
    outputs_per_piece = (LONGEST_AXIS - 2 * window.size) // window.stride
    pieces = []
    for first in range(0, outputs, outputs_per_piece):
        stop = min(first + outputs_per_piece, outputs)
        if window.same:  # what the padding at a cut has touched is cropped away
            start = max(first - window.size, 0)
            widened = operation(part(x, start, stop + window.size))
            pieces.append(part(widened, first - start, stop - start))
        else:
            pieces.append(operation(part(x, first * window.stride, (stop - 1) * window.stride + window.size)))
    return tf.concat(pieces, axis)
