"""Self-contained HTML pages, and their parts for Jupyter. The templates escape every value that they are given."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np

from n2v.files import without_folders
from n2v.observing.noise.record import Noise
from n2v.trust import evidence_pictures, pictures
from n2v.trust.comparison import Pair
from n2v.trust.paragraph import methods_paragraph
from n2v.trust.summary import ModelSummary
from n2v.trust.verdict import Judgement, place_in_words

if TYPE_CHECKING:
    from n2v.results import FileResult
    from n2v.trust.response import Response

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("n2v.trust"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()


def model_html(model: ModelSummary) -> str:
    """A model, for Jupyter."""
    return _TEMPLATES.get_template("model.html").render(
        loss_picture=_loss_picture(model),
        noise_picture=_noise_picture(model.noise, model.footprints),
        methods=methods_paragraph(model),
    )


def inspection_html(text: str, noises: Sequence[Noise]) -> str:
    """An inspection, for Jupyter."""
    return _TEMPLATES.get_template("inspection.html").render(text=text, noise_picture=_noise_picture(noises))


def inspection_page(text: str, noises: Sequence[Noise]) -> str:
    """An inspection, as a whole page."""
    return _TEMPLATES.get_template("inspection_page.html").render(text=text, noise_picture=_noise_picture(noises))


def check_html(judgement: Judgement, pair: Pair) -> str:
    """A verdict, for Jupyter."""
    shown = pictures.view(pair)
    return _TEMPLATES.get_template("check.html").render(
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
    )


def response_html(response: Response) -> str:
    """A response, for Jupyter."""
    return _TEMPLATES.get_template("response.html").render(_response_parts(response))


def _response_parts(response: Response | None) -> dict[str, object]:
    return {
        "response_lines": str(response).splitlines(),
        "response_picture": response and evidence_pictures.response_curves(response),
    }


def report_page(
    judgement: Judgement,
    pair: Pair,
    *,
    model: ModelSummary | None,
    response: Response | None,
    results: Sequence[FileResult],
    hidden: Sequence[Path],
) -> str:
    """A verdict as a whole page, with the noisy image's noise, what is known of the model, and the rest of a batch.

    Paths start below the ``hidden`` folders.
    """
    observation = pair.observation
    place = judgement.worst_place
    shown = pictures.view(pair)
    return _TEMPLATES.get_template("report_page.html").render(
        _response_parts(response),
        results=results,
        short=lambda text: without_folders(str(text), hidden),
        place=place and place_in_words(place),
        place_picture=place and evidence_pictures.worst_place(pair, place),
        traces_picture=evidence_pictures.traces(pair),
        noisy_name=observation.image.name,
        denoised_name=pair.result.image.name,
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
        warnings=[without_folders(str(notice), hidden) for notice in observation.notices],
        noise_picture=_noise_picture(observation.noise_less(), model.footprints if model else ()),
        loss_picture=_loss_picture(model),
        methods=methods_paragraph(model),
    )


def _noise_picture(noises: Sequence[Noise], footprints: Sequence[np.ndarray] = ()) -> bytes | None:
    return pictures.noise(noises, footprints) if noises else None


def _loss_picture(model: ModelSummary | None) -> bytes | None:
    return pictures.loss(model.losses) if model and model.losses else None
