"""Self-contained HTML pages, and their parts for Jupyter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from n2v.files import without_folders
from n2v.observing.noise.record import Noise
from n2v.results import FileResult
from n2v.trust import pictures
from n2v.trust.pair import Pair, place_in_words
from n2v.trust.pictures import render
from n2v.trust.response import Response
from n2v.trust.summary import ModelSummary, methods_paragraph
from n2v.trust.verdict import Judgement


def model_html(model: ModelSummary) -> str:
    """A model, for Jupyter."""
    return render(
        "model.html",
        loss_picture=_loss_picture(model),
        recipe=model.recipe,
        noise_picture=_noise_picture(model.noise, model.footprints),
        methods=methods_paragraph(model),
    )


def inspection_html(text: str, noises: Sequence[Noise]) -> str:
    """An inspection, for Jupyter."""
    return render("inspection.html", text=text, noise_picture=_noise_picture(noises))


def inspection_page(text: str, noises: Sequence[Noise]) -> str:
    """An inspection, as a whole page."""
    return render("inspection_page.html", text=text, noise_picture=_noise_picture(noises))


def check_html(judgement: Judgement, pair: Pair) -> str:
    """A verdict, for Jupyter."""
    shown = pictures.view(pair)
    return render(
        "check.html",
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
    )


def report_page(
    judgement: Judgement,
    pair: Pair,
    *,
    model: ModelSummary | None,
    response: Response | None,
    results: Sequence[FileResult],
    hidden: Sequence[Path],
    measurements: Iterable[pictures.Row] = (),
) -> str:
    """A verdict as a whole page, with the noisy image's noise, what is known of the model, and the rest of a batch.

    Paths start below the ``hidden`` folders.
    """
    observation = pair.observation
    place = judgement.worst_place
    shown = pictures.view(pair)
    return render(
        "report_page.html",
        response=response and response._repr_html_(),
        results=results,
        short=lambda text: without_folders(str(text), hidden),
        place=place and place_in_words(place),
        place_picture=place and pictures.worst_place(pair, place),
        measurements=pictures.measurements(measurements),
        traces_picture=pictures.traces(pair),
        noisy_name=observation.image.name,
        denoised_name=pair.result.image.name,
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
        warnings=[without_folders(str(notice), hidden) for notice in observation.notices],
        noise_picture=_noise_picture(observation.noise_less(), model.footprints if model else ()),
        recipe=model and model.recipe,
        loss_picture=_loss_picture(model),
        methods=methods_paragraph(model),
    )


def _noise_picture(noises: Sequence[Noise], footprints: Sequence[np.ndarray] = ()) -> bytes | None:
    return pictures.noise(noises, footprints) if noises else None


def _loss_picture(model: ModelSummary | None) -> bytes | None:
    return pictures.loss(model.losses) if model and model.losses else None
