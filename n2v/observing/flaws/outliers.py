"""Hot pixels, dead pixels and cosmic rays.

They are the hits, which are too high for noise and too sharp for a lens. But photographs, undersampled scans and
clipped images have real details of that kind, so a hit must also stand alone or lie beyond the specimen's range.
"""

from __future__ import annotations

import numpy as np

from n2v.observing.flaws.hits import PHOTONS, Hit, hits_among
from n2v.observing.flaws.photons import photon_size
from n2v.observing.flaws.runs import widened
from n2v.observing.flaws.survey import survey_plane
from n2v.observing.flaws.windows import places_of

FEWEST_PIXELS = 36  # a smaller plane does not show its noise
ROUNDS = 4  # a bright outlier hides its fainter neighbours until it is taken out


def find_outliers(plane: np.ndarray) -> np.ndarray | None:
    """The hot pixels, dead pixels and cosmic rays of a plane, or None. NaN is never among them."""
    if plane.size < FEWEST_PIXELS:
        return None
    survey = survey_plane(plane)
    if not (len(survey.suspects) and len(survey.levels) and survey.step):
        return None
    photon = photon_size(plane, survey)
    # In a cluster or a track, a pixel exceeds its neighbours' mean by only half its height.
    suspects = survey.suspects[np.abs(survey.contrasts) > PHOTONS * photon / 2]
    hits = _credible(hits_among(suspects, plane, survey, photon), plane, survey.background)
    if not hits:
        return None
    outliers = _mask_of(hits, plane.shape)
    for _ in range(ROUNDS):
        beside = places_of(widened(outliers, 1) & ~outliers)
        hits = hits_among(beside, np.where(outliers, np.nan, plane), survey, photon)
        if not hits:
            break
        outliers |= _mask_of(hits, plane.shape)
    return outliers


RANGE_FACTOR = 1.5  # times the furthest that any other pixel lies from the background, on the same side
SURE_PROMINENCE = 40.1  # a bright group below this may be a glint, or a bouton in a coarse scan
HALO = 2  # pixels around a hit that may be part of it


def _credible(hits: list[Hit], plane: np.ndarray, background: float) -> list[Hit]:
    """The hits beyond the specimen's range, and those that stand alone, unless most hits are the specimen's own."""
    if not hits:
        return []
    specimen = ~widened(_mask_of(hits, plane.shape), HALO) & np.isfinite(plane)
    darkest = float(plane.min(where=specimen, initial=background))
    brightest = float(plane.max(where=specimen, initial=background))
    floor = background - RANGE_FACTOR * (background - darkest)
    ceiling = background + RANGE_FACTOR * (brightest - background)
    beyond = []
    lone = []
    for hit in hits:
        faint = 0 < hit.prominence < SURE_PROMINENCE
        if not faint and not floor <= hit.peak <= ceiling:
            beyond.append(hit)
        elif hit.alone and (len(hit.places) == 1 or not faint):
            lone.append(hit)
    details = len(hits) - len(beyond) - len(lone)
    return beyond + lone if len(lone) >= details else beyond


def _mask_of(hits: list[Hit], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[tuple(np.concatenate([hit.places for hit in hits]).T)] = True
    return mask
