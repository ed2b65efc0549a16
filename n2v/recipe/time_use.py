"""Whether a new model sees other frames.

They mislead where everything moves fast, so the starting weights are tried with and without them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from n2v.errors import Notice, warn
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.sums import widened
from n2v.imaging.movies.track import is_a_few_photons
from n2v.imaging.movies.window import margins
from n2v.imaging.stack import Stack
from n2v.observing.corrected_stack import filled
from n2v.observing.noise.blocks import evenly_spaced
from n2v.observing.noise.repeats import frame_runs, show_one_scene
from n2v.observing.noise.spectrum import Colour
from n2v.prediction.risk import Baseline, Network
from n2v.recipe.request import AS_BEFORE, AS_PUBLISHED, ASKED, Request
from n2v.recipe.starting import started, starting_graph
from n2v.recipe.training_set import TrainingSet

FEWEST_PLANES_OF_A_MOVIE = 8  # fewer unnamed planes are more often channels or repeats
MOST_CHANNELS_TRIED = 4  # each takes about a second
# Of the noise's variance. Noise that is measured too low feigns less than this; benchmarks/movies.py trial checks it.
MOST_EXCESS = 0.03
# A network that learns time from one movie trusts its means as it learnt to, and so needs scenes that are long enough.
SHARE_OF_FRAMES = 0.25  # of that movie's
ENOUGH_FRAMES = 12  # their mean is about as clean as a frame that is denoised alone


PLACES = 12  # from all over the movies,
PLACE = {2: (112, 112), 3: (8, 32, 32)}  # of about this size. Together they take about a second
REACH = 12  # frames on each side. Where these do not help, farther ones are not worth reading


def time_context(images: TrainingSet, request: Request, from_starting_weights: bool) -> tuple[TimeContext, str]:
    """A number of frames if one was asked for. Else means, for movies in which they help."""
    chosen = request.chosen
    causal = bool(chosen.causal)
    is_trained = request.budget.seconds != 0
    length = max(stack.looped.get("T", 1) for stack in images.stacks)

    def frame_by_frame(reason: str) -> tuple[TimeContext, str]:
        return SINGLE_FRAME, reason if length > 1 else ""

    if request.start:
        context = request.start.graph.context
        return (context, AS_BEFORE) if context else frame_by_frame(AS_BEFORE)
    if chosen.time_context:
        if not is_trained:
            facts = "single frames as a context help only after training, so each frame is denoised by itself"
            warn(Notice("untrained_context", facts, "Leave out {} to use means of other frames", "time_context"))
        return TimeContext(chosen.time_context, causal=causal), ASKED if is_trained else ""
    if chosen.time_context == 0:
        return frame_by_frame(ASKED)
    if request.used_method.is_published:
        return frame_by_frame(AS_PUBLISHED)
    runs = frame_runs(images.stacks)
    if not show_one_scene(runs):
        _warn_of_unnamed_movie(images.stacks)
        return frame_by_frame("the frames are too small or too unlike each other to be matched")
    if all(map(is_a_few_photons, runs)):
        return frame_by_frame("even a dozen frames together hold only scattered photons")
    means = TimeContext(means=True, causal=causal)
    if from_starting_weights:
        if _misleads(images, means):
            return frame_by_frame("the movie changes so fast that other frames would mislead")
        return means, "a trial shows that they do no harm"
    fewest = min(max(round(SHARE_OF_FRAMES * length), 1), ENOUGH_FRAMES)
    return replace(means, fewest_frames=fewest), "they show the same scene"


def context_in_words(context: TimeContext) -> str:
    """The other frames that a network sees."""
    if not context:
        return "none"
    if context.means:
        return "those before each frame" if context.causal else "those before and after each frame"
    return f"{context.reach} {'before' if context.causal else 'on each side of'} each frame"


def _misleads(images: TrainingSet, context: TimeContext) -> bool:
    """Whether the context adds error over all channels. Otherwise it warns of each channel in which it does."""
    noisy = [channel for channel, own in enumerate(images.noise) if own.sigma]
    tried = [noisy[index] for index in evenly_spaced(len(noisy), min(len(noisy), MOST_CHANNELS_TRIED))]
    excesses = [_excess_with_time(images, context, channel) for channel in tried]
    if excesses and np.mean(excesses) > MOST_EXCESS:
        return True
    first = images.stacks[0]
    for channel, excess in zip(tried, excesses, strict=True):
        if excess > MOST_EXCESS:
            number = first.picked[channel]
            facts = f"{first.title(number)}: it changes so fast that other frames add error"
            warn(Notice("fast_channel", facts, "Denoise this channel by itself, with {}", "only_channels", [number]))
    return False


def _warn_of_unnamed_movie(stacks: Sequence[Stack]) -> None:
    unnamed = [
        stack
        for stack in stacks
        if stack.image.metadata.get("axes_guessed")
        and stack.looped.get("S", 1) >= FEWEST_PLANES_OF_A_MOVIE
        and "T" not in stack.image.axes
    ]
    if show_one_scene(frame_runs(unnamed, "S")):
        image = unnamed[0].image
        facts = f"{image.name}: its planes look like the frames of a movie"
        axes = image.axes.replace("S", "T")
        warn(Notice("unnamed_movie", facts, "If they are, {} removes much more noise", "axes", axes))


def _excess_with_time(images: TrainingSet, context: TimeContext, channel: int) -> float:
    """By how much the squared error is larger with the context than without, as a share of the noise's variance."""
    unit = max(images.noise[channel].sigmas)
    noise = images.noise[channel].in_units_of(unit)
    with_time, alone = (_network(images.stacks[0].rank, own, noise.colour) for own in (context, SINGLE_FRAME))
    rng = np.random.default_rng(0)
    excess = variance = 0.0
    batches = defaultdict(list)  # one by one, such small shots take three times as long
    for shot in _shots(images.stacks, context):
        batches[shot.shape].append(context.unpack(shot)[..., channel] / np.float32(unit))
    for planes in map(np.stack, batches.values()):
        measured = ~np.isnan(planes[..., :1])
        if measured.any():
            change = Baseline(alone, planes, [noise], rng).compared_with(with_time)
            excess += np.sum(change.excess, where=measured)
            variance += np.sum(change.variance, where=measured)
    return float(excess / variance) if variance else 0.0


def _network(rank: int, context: TimeContext, colour: Colour) -> Network:
    """For a batch of any size and with gaps. It takes only the planes that it knows."""
    from n2v.prediction.cpu import OnnxRuntime

    graph = starting_graph(rank, context)
    weights, _ = started(graph, graph.initial_weights(np.random.default_rng(0)), [colour])
    runtime = OnnxRuntime(graph, weights)

    def network(inputs: np.ndarray) -> np.ndarray:
        shape = inputs.shape[1:-1]
        lacking = [(0, -side % multiple) for side, multiple in zip(shape, graph.multiple, strict=True)]
        planes = np.stack([filled(shot[..., : context.frames], reach=shape, fallbacks=[0.0]) for shot in inputs])
        return runtime(np.pad(planes, [(0, 0), *lacking, (0, 0)], mode="edge"))[:, *map(slice, shape)]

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
