"""Putting the starting weights into a larger network, so that it begins by computing what they do.

Whatever it has beyond them (filters, other frames, other channels) has weights of zero on the way to the output.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.model.architecture import Architecture
from n2v.model.graph import Role, Weights
from n2v.model.unet import tower_name
from n2v.starting.shipped import WIDTH, set_name, shipped


def started(architecture: Architecture, random: Weights, correlated: Sequence[bool]) -> Weights:
    """Random weights with the starting weights in them. ``correlated`` says which each channel's noise calls for."""
    weights = {name: array.copy() for name, array in random.items()}
    channels = architecture.channels // architecture.networks
    # A tower begins with a channel of its own, or one tower with the mean of them all.
    shares = np.eye(channels) if architecture.towers == channels else np.full((1, channels), 1 / channels)
    for network in range(architecture.networks):
        source = shipped(set_name(architecture.rank, correlated=correlated[network]))
        for tower, share in enumerate(shares):
            _copy_tower(architecture, weights, source, tower_name(network, tower), share)
        _copy_output(architecture, weights, source, tower_name(network, 0), shares)
    return weights


def _copy_tower(architecture: Architecture, weights: Weights, source: Weights, tower: str, share: np.ndarray) -> None:
    for name, array in source.items():
        parameter = architecture.parameters.get(f"{tower}_{name}")
        if parameter is None or parameter.step.role is Role.OUTPUT:
            continue
        target = weights[f"{tower}_{name}"]
        if parameter.part == "kernel" and parameter.step.role is Role.FIRST:
            array = _reading(array, share, inputs=target.shape[-2])
        target[..., : array.shape[-1]] = 0
        starts = [(wide - narrow) // 2 for wide, narrow in zip(target.shape[:-2], array.shape, strict=False)]
        starts += [0] * (array.ndim - len(starts))
        target[*(slice(start, start + side) for start, side in zip(starts, array.shape, strict=True))] = array


def _reading(kernel: np.ndarray, share: np.ndarray, inputs: int) -> np.ndarray:
    """The first kernel for an input that has the detail of every channel and frame, and then the shapes."""
    of_channels = share[:, None] / np.linalg.norm(share)  # so that independent noise keeps its unit
    wider = np.zeros((*kernel.shape[:-2], inputs, kernel.shape[-1]), np.float32)
    wider[..., : len(share), :] = kernel[..., :1, :] * of_channels
    wider[..., -len(share) :, :] = kernel[..., 1:, :] * of_channels
    return wider


def _copy_output(architecture: Architecture, weights: Weights, source: Weights, name: str, shares: np.ndarray) -> None:
    kernel = weights[f"{name}_out.kernel"]
    bias = weights[f"{name}_out.bias"]
    channels = shares.shape[1]
    to_channels = shares / np.linalg.norm(shares, axis=1, keepdims=True)
    kernel[:] = 0
    for tower, share in enumerate(to_channels):
        first = tower * architecture.width
        kernel[..., first : first + WIDTH, :channels] = source["out.kernel"][..., :1] * share
        kernel[..., first : first + WIDTH, channels : 2 * channels] = source["out.kernel"][..., 1:] * (share > 0)
    bias[:channels] = source["out.bias"][0] * to_channels.sum(axis=0)
    bias[channels : 2 * channels] = source["out.bias"][1]
