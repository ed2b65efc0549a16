"""Whether a new model sees other frames, and what to say about that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from n2v.config import Config
from n2v.errors import warn
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.stack import Stack
from n2v.observing.noise.blocks import evenly_spaced
from n2v.observing.noise.profile import NoiseProfile
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import frame_runs, show_one_scene
from n2v.recipe.method import Method
from n2v.training.time_trial import excess_with_time

FEWEST_PLANES_OF_A_MOVIE = 8  # fewer unnamed planes are more often channels or repeats
MOST_CHANNELS_TRIED = 4  # each takes about a second
# Of the noise's variance. Noise that is measured too low feigns less than this; benchmarks/movies.py trial checks it.
MOST_EXCESS = 0.03
# A network that learns time from one movie trusts its means as it learnt to, and so needs scenes that are long enough.
SHARE_OF_FRAMES = 0.25  # of that movie's
ENOUGH_FRAMES = 12  # their mean is about as clean as a frame that is denoised alone


class TimeUse(NamedTuple):
    """The choice for a model."""

    context: TimeContext
    in_words: str = ""
    """A sentence for users, unless there was nothing to choose."""

    @classmethod
    def of(cls, context: TimeContext) -> TimeUse:
        """With the sentence that describes the context."""
        if not context:
            return cls(context)
        if context.means:
            others = "the frames before it" if context.causal else "the frames before and after it"
        else:
            others = f"{context.reach} frame(s) {'before it' if context.causal else 'on each side'}"
        return cls(context, f"Each frame is denoised with the help of {others}.")

    @classmethod
    def frame_by_frame(cls, reason: str) -> TimeUse:
        """With the reason why other frames are not used."""
        return cls(SINGLE_FRAME, f"Each frame is denoised by itself, as {reason}.")


def chosen_use(
    stacks: Sequence[Stack],
    chosen: Config,
    method: Method,
    noise: Sequence[Noise],
    profile_of: Callable[[int], NoiseProfile],
    *,
    is_trained: bool,
    from_starting_weights: bool,
) -> TimeUse:
    """A number of frames if one was asked for. Else means, for movies in which they help."""
    causal = bool(chosen.causal)
    if chosen.time_context:
        context = TimeContext(chosen.time_context, causal=causal)
        if is_trained:
            return TimeUse.of(context)
        warn("a time_context of single frames helps only after training, so each frame is denoised by itself")
        return TimeUse(context)
    if chosen.time_context == 0 or not method.uses_time:
        return TimeUse(SINGLE_FRAME)

    length = max(stack.looped.get("T", 1) for stack in stacks)
    if not show_one_scene(frame_runs(stacks)):
        _notice_unnamed_movie(stacks)
        reason = "the frames are too small or too unlike each other to be matched"
        return TimeUse.frame_by_frame(reason) if length > 1 else TimeUse(SINGLE_FRAME)
    if from_starting_weights and not any(own.repeated for own in noise):
        return _after_trial(stacks, TimeContext(means=True, causal=causal), noise, profile_of)
    if not is_trained:
        return TimeUse.frame_by_frame("a part of the noise repeats from frame to frame, which takes training to remove")
    fewest = min(max(round(SHARE_OF_FRAMES * length), 1), ENOUGH_FRAMES)
    return TimeUse.of(TimeContext(means=True, causal=causal, fewest_frames=fewest))


def _after_trial(
    stacks: Sequence[Stack], context: TimeContext, noise: Sequence[Noise], profile_of: Callable[[int], NoiseProfile]
) -> TimeUse:
    noisy = [channel for channel, own in enumerate(noise) if own.sigma]
    tried = [noisy[index] for index in evenly_spaced(len(noisy), min(len(noisy), MOST_CHANNELS_TRIED))]
    excesses = [
        excess_with_time(stacks, context, channel, profile_of(channel), correlated=max(noise[channel].footprint) > 1)
        for channel in tried
    ]
    if excesses and np.mean(excesses) > MOST_EXCESS:
        return TimeUse.frame_by_frame("the movie changes so fast that other frames would mislead")
    for channel, excess in zip(tried, excesses, strict=True):
        if excess > MOST_EXCESS:
            title = stacks[0].title(stacks[0].picked[channel])
            warn(f"{title}: it changes so fast that other frames add error. Denoise this channel by itself")
    return TimeUse.of(context)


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
