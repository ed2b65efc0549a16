"""Whether a new model sees other frames, and what to say about that."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from n2v.config import Config
from n2v.errors import warn
from n2v.images.stack import Stack
from n2v.methods.method import Method
from n2v.movies.context import SINGLE_FRAME, TimeContext
from n2v.noise.blocks import evenly_spaced
from n2v.noise.profile import NoiseProfile
from n2v.noise.record import Noise
from n2v.noise.repeats import frame_runs, show_one_scene
from n2v.training.time_trial import excess_with_time

FEWEST_PLANES_OF_A_MOVIE = 8  # fewer unnamed planes are more often channels or repeats
MOST_CHANNELS_TRIED = 4  # each takes about a second
# Of the noise's variance. Noise that is measured too low feigns less than this; benchmarks/movies.py trial checks it.
MOST_EXCESS = 0.03
# A network that learns time from a movie trusts its means as it learnt to. So a scene needs this share of those frames,
SHARE_OF_FRAMES = 0.25
ENOUGH_FRAMES = 12  # or so many, whose mean is about as clean as a frame that is denoised alone
FEWEST_WITH_STARTING_WEIGHTS = 1  # which have seen movies of any length


def chosen_context(
    stacks: Sequence[Stack],
    chosen: Config,
    method: Method,
    noise: Sequence[Noise],
    profile_of: Callable[[int], NoiseProfile],
    *,
    is_trained: bool,
    from_starting_weights: bool,
) -> TimeContext:
    """A number of frames if one was asked for. Else means, for movies in which they help.

    Only training can keep a network from copying noise that repeats.
    """
    causal = bool(chosen.causal)
    if chosen.time_context and not is_trained:
        warn("a time_context of single frames helps only after training, so each frame is denoised by itself")
    if chosen.time_context is not None:
        return TimeContext(chosen.time_context, causal=causal) if chosen.time_context else SINGLE_FRAME
    if not method.uses_time:
        return SINGLE_FRAME
    if not show_one_scene(frame_runs(stacks)):
        _notice_unnamed_movie(stacks)
        return SINGLE_FRAME
    if from_starting_weights and not any(own.repeated for own in noise):
        context = TimeContext(means=True, causal=causal, fewest_frames=FEWEST_WITH_STARTING_WEIGHTS)
        return context if _helps(stacks, context, noise, profile_of) else SINGLE_FRAME
    length = max(stack.looped.get("T", 1) for stack in stacks)
    fewest = min(max(round(SHARE_OF_FRAMES * length), 1), ENOUGH_FRAMES)
    return TimeContext(means=True, causal=causal, fewest_frames=fewest) if is_trained else SINGLE_FRAME


def _helps(
    stacks: Sequence[Stack], context: TimeContext, noise: Sequence[Noise], profile_of: Callable[[int], NoiseProfile]
) -> bool:
    noisy = [channel for channel, own in enumerate(noise) if own.sigma]
    tried = [noisy[index] for index in evenly_spaced(len(noisy), min(len(noisy), MOST_CHANNELS_TRIED))]
    excesses = [excess_with_time(stacks, context, channel, profile_of(channel)) for channel in tried]
    return sum(excesses) <= MOST_EXCESS * len(excesses)


def _notice_unnamed_movie(stacks: Sequence[Stack]) -> None:
    unnamed = [
        stack
        for stack in stacks
        if stack.image.metadata.get("axes_guessed")
        and stack.looped.get("S", 1) >= FEWEST_PLANES_OF_A_MOVIE
        and "T" not in stack.image.axes
    ]
    if show_one_scene(frame_runs(unnamed, "S")):
        image = unnamed[0].image
        warn(
            f"{image.name}: its planes look like the frames of a movie. If they are, "
            f"--axes {image.axes.replace('S', 'T')} removes much more noise"
        )


def time_in_words(context: TimeContext) -> str:
    """A sentence about the other frames."""
    if context.means:
        others = "the frames before it" if context.causal else "the frames before and after it"
    else:
        others = f"{context.reach} frame(s) {'before it' if context.causal else 'on each side'}"
    return f" Each frame is denoised with the help of {others}."
