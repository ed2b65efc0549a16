"""One image and all that is found out about it. Training, prediction, the verdict and the report share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import Notice
from n2v.imaging.image import Image, channel_count
from n2v.imaging.mask import Mask
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.stack import Stack, spatial_rank
from n2v.io.sources import as_image, as_mask, assumptions
from n2v.observing.corrected_stack import CorrectedStack, with_stand_ins
from n2v.observing.flaws import ALL_CORRECTIONS, Corrections
from n2v.observing.noise.blocks import channel_of, excerpt_places, excerpts
from n2v.observing.noise.defects import defects
from n2v.observing.noise.difference import measure_sample
from n2v.observing.noise.measure import measure
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import frame_runs, plane_pairs
from n2v.observing.partners.partner import Partner, PartneredStack


class Observation:
    """Each thing is found when it is first asked for, and then remembered. Making one reads no pixels.

    It keeps no pixels either, and the flaws of all images share one bounded cache, so a batch may hold thousands.
    ``mask`` and ``region`` are what the options of those names take. ``picked`` are the channels to read.

    A ``partner`` tells the noise exactly. With ``is_averaged``, what is observed is the mean of the two.
    """

    def __init__(
        self,
        image: Image,
        *,
        mask: object = None,
        region: object = None,
        corrections: Corrections = ALL_CORRECTIONS,
        rank: int | None = None,
        picked: Sequence[int] | None = None,
        partner: Image | Partner | None = None,
        is_averaged: bool = False,
    ) -> None:
        self.image = image
        self.mask = mask if isinstance(mask, Mask) else as_mask(mask, image)
        self.region = region if isinstance(region, Mask) else as_mask(region, image, "region")
        self.corrections = corrections
        self.rank = rank or spatial_rank(image)
        self.picked = list(picked or range(channel_count(image)))
        if isinstance(partner, Image):
            partner = Partner(image, partner, self.mask, is_target=not is_averaged)
        self.partner = partner
        self.is_averaged = is_averaged and partner is not None
        self._given_mask = mask
        self._given_region = region
        self._siblings: dict[tuple[object, ...], Observation] = {}

    @cached_property
    def stack(self) -> CorrectedStack:
        """Its single frames with their flaws corrected. All stages share it, so change only a ``stack_for``."""
        masks = [self.mask, self.region]
        view: dict[str, Any] = {"rank": self.rank, "corrections": self.corrections, "picked": self.picked}
        if self.partner:
            return PartneredStack(self.partner, is_averaged=self.is_averaged, masks=masks, **view)
        return CorrectedStack(self.image, masks=masks, **view)

    def stack_for(
        self,
        context: TimeContext = SINGLE_FRAME,
        *,
        changed: Sequence[int] | None = None,
        offsets: ArrayLike | None = None,
    ) -> CorrectedStack:
        """A view of ``stack`` for one use, which shares its flaws, its movement and its reader."""
        return self.stack.view(context, changed=changed, offsets=offsets)

    def seen_as(
        self,
        *,
        image: Image | None = None,
        corrections: Corrections | None = None,
        rank: int | EllipsisType | None = ...,
        picked: Sequence[int] | EllipsisType | None = ...,
        region: object = ...,
        is_averaged: bool | None = None,
    ) -> Observation:
        """Itself if nothing differs, or else a sibling, which is remembered. What is not named stays as it is.

        None means the image's own rank, all its channels, or no region. ``image`` may have other axes or alpha.
        """
        image = image or self.image
        corrections = self.corrections if corrections is None else corrections
        rank = self.rank if rank is ... else rank or spatial_rank(image)
        picked = self.picked if picked is ... else list(picked or range(channel_count(image)))
        region = self._given_region if region is ... else region
        key = (image.axes, image.alpha, corrections, rank, id(region), *picked)
        own = (self.image.axes, self.image.alpha, self.corrections, self.rank, id(self._given_region), *self.picked)
        is_averaged = self.is_averaged if is_averaged is None or not self.partner else is_averaged
        if key == own and is_averaged == self.is_averaged:
            return self
        if (is_averaged, *key) not in self._siblings:
            has_same_axes = key[:2] == own[:2]
            self._siblings[is_averaged, *key] = Observation(
                image,
                mask=self._given_mask,
                region=region,
                corrections=corrections,
                rank=rank,
                picked=picked,
                partner=self.partner and (self.partner if has_same_axes else self.partner.image),
                is_averaged=is_averaged,
            )
        return self._siblings[is_averaged, *key]

    def anew(self, region: object = None, partner: Image | None = None, *, is_averaged: bool = False) -> Observation:
        """The same image and mask, of which nothing is known yet. It keeps a partner that it has."""
        if self.partner:
            partner, is_averaged = self.partner.image, self.is_averaged
        return Observation(self.image, mask=self._given_mask, region=region, partner=partner, is_averaged=is_averaged)

    @property
    def images(self) -> list[Image]:
        """The image, and its partner if it has one."""
        return [self.image, self.partner.image] if self.partner else [self.image]

    def __reduce__(self) -> tuple[object, ...]:
        """A copy begins anew, since readers and caches belong to one process."""
        mask, region = (own and Mask(own.source, own.axes) for own in (self.mask, self.region))
        view: dict[str, Any] = {"corrections": self.corrections, "rank": self.rank, "picked": self.picked}
        view.update(partner=self.partner and self.partner.image, is_averaged=self.is_averaged)
        return partial(Observation, mask=mask, region=region, **view), (self.image,)

    @cached_property
    def noise(self) -> list[Noise]:
        """That of each picked channel, as ``stack`` reads it: without ``stack.offsets``."""
        return _noise([self.stack], excerpts([self.stack]))

    def noise_less(self, offsets: ArrayLike = 0) -> list[Noise]:
        """The same with other offsets taken off. By default it is in the image's own intensities."""
        shifts = (self.stack.offsets - offsets).tolist()
        return [noise.shifted(shift) for noise, shift in zip(self.noise, shifts, strict=True)]

    @property
    def notices(self) -> list[Notice]:
        """What was assumed about the image, its defects, and the flaws of all that was read so far."""
        found = [[*own, *tally.notices()] for own, tally in zip(self._defects, self.stack.tallies, strict=True)]
        of_partner = self.partner.notices if self.partner else []
        return assumptions(self.image) + _once_each(found, self.picked) + of_partner

    @cached_property
    def _defects(self) -> list[list[Notice]]:
        return _defects([self.stack], excerpts([self.stack]), self.noise)


def observe(source: object, *, axes: str | None = None, series: int | None = None, mask: object = None) -> Observation:
    """The observation of an ``Image``, a path or an array. One that is given comes back as it is."""
    return source if isinstance(source, Observation) else Observation(as_image(source, axes, series), mask=mask)


class Pooled(NamedTuple):
    """What several images have together."""

    excerpts: list[np.ndarray]
    noise: list[Noise]
    notices: list[Notice]
    """Their defects. Flaws are corrected, and assumptions concern single images, so neither is among these."""


def pooled(observations: Sequence[Observation], offsets: ArrayLike | None = None) -> Pooled:
    """Measure training images together, each without its own offsets or all without these."""
    stacks = [observation.stack_for(offsets=offsets) for observation in observations]
    parts = excerpts(stacks)
    first = observations[0]
    if len(observations) == 1 and np.array_equal(stacks[0].offsets, first.stack.offsets):
        noise, found = first.noise, first._defects
    else:
        noise = _noise(stacks, parts)
        found = _defects(stacks, parts, noise)
    return Pooled(parts, noise, _once_each(found, first.picked))


def _noise(stacks: Sequence[Stack], parts: Sequence[np.ndarray]) -> list[Noise]:
    runs = frame_runs(stacks)
    is_exact = isinstance(stacks[0], PartneredStack) and not stacks[0].is_line  # a line has no spectrum in the plane
    exact = _exact_noise(stacks, runs) if is_exact else [None] * stacks[0].channels
    pairs = [] if all(exact) else plane_pairs(stacks)
    rank, holds_lines = stacks[0].rank, stacks[0].holds_lines
    return [
        known or measure(channel_of(parts, at), rank, channel_of(pairs, at), channel_of(runs, at), holds_lines)
        for at, known in enumerate(exact)
    ]


def _exact_noise(stacks: Sequence[Stack], runs: Sequence[np.ndarray]) -> list[Noise | None]:
    """From the differences to the partners. None for a channel in which they show no noise."""
    found = [
        with_stand_ins([own.reshape(-1, *own.shape[-3:]) for own in (stack.noise_sample(*place), stack.read(*place))])
        for stack, places in excerpt_places(stacks)
        if isinstance(stack, PartneredStack)
        for place in places
    ]
    samples, parts = zip(*found, strict=True)
    return [
        measure_sample(channel_of(parts, at), channel_of(samples, at), stacks[0].rank, channel_of(runs, at))
        for at in range(stacks[0].channels)
    ]


def _defects(stacks: Sequence[Stack], parts: Sequence[np.ndarray], noise: Sequence[Noise]) -> list[list[Notice]]:
    jpeg = any(stack.image.metadata.get("jpeg") for stack in stacks)
    return [list(defects(channel_of(parts, channel), own, jpeg)) for channel, own in enumerate(noise)]


def _once_each(by_channel: Iterable[Iterable[Notice]], channels: Sequence[int]) -> list[Notice]:
    """One notice of each kind, which names its channels unless it concerns all."""
    affected: dict[Notice, list[int]] = defaultdict(list)
    for channel, notices in zip(channels, by_channel, strict=True):
        for notice in notices:
            affected[notice].append(channel)
    return [
        notice if len(own) == len(channels) else notice.about(f"channel {', '.join(map(str, own))}")
        for notice, own in affected.items()
    ]
