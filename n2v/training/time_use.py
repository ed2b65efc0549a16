"""Whether a new model sees other frames, and what to say about that."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.config import Config
from n2v.errors import warn
from n2v.images.stack import Stack
from n2v.methods.method import Method
from n2v.movies.context import SINGLE_FRAME, TimeContext
from n2v.noise.blocks import channel_of
from n2v.noise.repeats import frame_runs, repeated_share, show_one_scene

FEWEST_PLANES_OF_A_MOVIE = 8  # fewer unnamed planes are more often channels or repeats
# A network trusts its means as it learnt to. So a scene needs this share of the training's frames,
SHARE_OF_FRAMES = 0.25
ENOUGH_FRAMES = 12  # or so many, whose mean is about as clean as a frame that is denoised alone


def chosen_context(stacks: Sequence[Stack], chosen: Config, method: Method, *, is_trained: bool) -> TimeContext:
    """A number of frames if one was asked for. Else means, for movies whose frames have anything in common.

    Only training can keep a network from copying noise that repeats.
    """
    causal = bool(chosen.causal)
    if chosen.time_context and not is_trained:
        warn("a time_context of single frames helps only after training, so each frame is denoised by itself")
    if chosen.time_context is not None:
        return TimeContext(chosen.time_context, causal=causal) if chosen.time_context else SINGLE_FRAME
    if not method.uses_time:
        return SINGLE_FRAME
    runs = frame_runs(stacks)
    if show_one_scene(runs) and (is_trained or not _noise_repeats(runs)):
        length = max(stack.looped.get("T", 1) for stack in stacks)
        fewest = min(max(round(SHARE_OF_FRAMES * length), 1), ENOUGH_FRAMES)
        return TimeContext(means=True, causal=causal, fewest_frames=fewest)
    _notice_unnamed_movie(stacks)
    return SINGLE_FRAME


def _noise_repeats(runs: Sequence[np.ndarray]) -> bool:
    return any(repeated_share(channel_of(runs, channel)) for channel in range(runs[0].shape[-1]))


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
    """A sentence, or nothing for single frames."""
    if not context:
        return ""
    if context.means:
        others = "the frames before it" if context.causal else "the frames before and after it"
    else:
        others = f"{context.reach} frame(s) {'before it' if context.causal else 'on each side'}"
    return f" Each frame is denoised with the help of {others}."
