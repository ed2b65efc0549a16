"""A trial of the starting weights with and without other frames, which mislead where everything moves fast.

Their errors are compared by Stein's unbiased risk estimate, with a random probe (Ramani, Blu and Unser 2008).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import numpy as np

from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.sums import widened
from n2v.imaging.movies.window import margins
from n2v.imaging.stack import Stack
from n2v.observing.noise.blocks import evenly_spaced
from n2v.observing.noise.profile import NoiseProfile
from n2v.recipe.auto import starting_graph
from n2v.recipe.starting import set_name, shipped, started
from n2v.training.blindspot.masking import without_gaps
from n2v.training.simulation.fields import noise_field

PLACES = 12  # from all over the movies,
PLACE = {2: (112, 112), 3: (8, 32, 32)}  # of about this size. Together they take about a second
REACH = 12  # frames on each side. Where these do not help, farther ones are not worth reading
PROBE = 0.1  # of the noise: so small that the networks answer in proportion

Network = Callable[[np.ndarray], np.ndarray]


def excess_with_time(
    stacks: Sequence[Stack], context: TimeContext, channel: int, profile: NoiseProfile, *, correlated: bool
) -> float:
    """By how much the squared error is larger with the context than without, as a share of the noise's variance."""
    unit = max(profile.sigmas)
    profile = profile.scaled(0, unit)
    networks = [_network(stacks[0].rank, own, correlated=correlated) for own in (context, SINGLE_FRAME)]
    rng = np.random.default_rng(0)
    excess = variance = 0.0
    for shot in _shots(stacks, context):
        planes = context.unpack(shot)[..., channel] / np.float32(unit)
        measured = ~np.isnan(planes[..., 0])
        if not measured.any():
            continue
        sigmas = _sigmas(profile, networks[1](planes))
        noise = sigmas * noise_field(rng, profile.spectrum, profile.along_z, sigmas.shape)[*map(slice, sigmas.shape)]
        with_time, alone = (_risk(network, planes, noise) for network in networks)
        excess += np.sum(with_time - alone, where=measured)
        variance += np.sum(sigmas**2, where=measured)
    return float(excess / variance) if variance else 0.0


def _sigmas(profile: NoiseProfile, intensities: np.ndarray) -> np.ndarray:
    """The variance goes on rising in small bright things, where it could not be measured."""
    variances = np.square(profile.sigmas)
    span = profile.intensities[-1] - profile.intensities[0]
    slope = max(variances[-1] - variances[0], 0) / span if span else 0
    beyond = np.maximum(intensities - profile.intensities[-1], 0)
    return np.asarray(np.sqrt(np.interp(intensities, profile.intensities, variances) + slope * beyond))


def _risk(network: Network, inputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Each pixel's squared error plus the noise's variance: what is removed, and twice the noise that gets through."""
    probed = inputs.copy()
    probed[..., 0] += PROBE * noise
    result = network(inputs)
    return np.asarray((result - inputs[..., 0]) ** 2 + 2 * noise * (network(probed) - result) / PROBE)


def _network(rank: int, context: TimeContext, *, correlated: bool) -> Network:
    """From planes of any size and with gaps, to the frame's result. It takes only the planes that it knows."""
    from n2v.prediction.predictor import OnnxRuntime

    graph = starting_graph(rank, context)
    unused = graph.initial_weights(np.random.default_rng(0))
    source = shipped(set_name(rank, correlated=correlated, for_movies=context.means))
    runtime = OnnxRuntime(graph, started(graph, unused, [source]))

    def network(inputs: np.ndarray) -> np.ndarray:
        shape = inputs.shape[:-1]
        lacking = [(0, -side % multiple) for side, multiple in zip(shape, graph.multiple, strict=True)]
        filled = without_gaps(inputs[None, ..., : context.frames], channels=1)
        padded = np.pad(filled, [(0, 0), *lacking, (0, 0)], mode="edge")
        return runtime(padded)[0, ..., 0][*map(slice, shape)]

    return network


def _shots(stacks: Sequence[Stack], context: TimeContext) -> Iterator[np.ndarray]:
    """Regions of frames with their context. Always the same ones."""
    chosen = [stacks[index].without_context() for index in evenly_spaced(len(stacks), PLACES)]
    for stack in chosen:
        places = stack.spread(PLACE[stack.rank], PLACES // len(chosen))
        stack.use_context(context)
        for sample, region in places:
            movie = stack.samples_along("T", sample)
            frame = movie.index(sample)
            near = range(len(movie))[max(0, frame - REACH) : frame + REACH + 1]
            box = widened(region, margins(context, stack.rank), stack.whole)
            with closing(stack.window(movie, box, near)) as window:
                yield window.with_context(frame, region)
