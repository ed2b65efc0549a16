"""Self-contained HTML pages, and their parts for Jupyter. The templates escape every value that they are given."""

from __future__ import annotations

import base64
from collections.abc import Sequence

import jinja2
import numpy as np

from n2v.images.image import Image
from n2v.images.mask import Mask
from n2v.noise.inspection import Survey
from n2v.noise.record import Noise
from n2v.trust import pictures
from n2v.trust.paragraph import methods_paragraph
from n2v.trust.summary import ModelSummary
from n2v.trust.verdict import Judgement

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


def check_html(judgement: Judgement, noisy: Image, denoised: Image, mask: Mask | None) -> str:
    """A verdict, for Jupyter."""
    shown = pictures.view(noisy, denoised, mask)
    return _TEMPLATES.get_template("check.html").render(
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
    )


def report_page(
    judgement: Judgement, noisy: Image, denoised: Image, mask: Mask | None, found: Survey, model: ModelSummary | None
) -> str:
    """A verdict as a whole page, with the noisy image's noise and what is known of the model."""
    shown = pictures.view(noisy, denoised, mask)
    return _TEMPLATES.get_template("report_page.html").render(
        noisy_name=noisy.name,
        denoised_name=denoised.name,
        judgement=judgement,
        comparison_picture=pictures.comparison(shown),
        caption=shown.caption,
        warnings=[warning["message"] for warning in found.warnings],
        noise_picture=_noise_picture(found.noises, model.footprints if model else ()),
        loss_picture=_loss_picture(model),
        methods=methods_paragraph(model),
    )


def _noise_picture(noises: Sequence[Noise], footprints: Sequence[np.ndarray] = ()) -> bytes | None:
    return pictures.noise(noises, footprints) if noises else None


def _loss_picture(model: ModelSummary | None) -> bytes | None:
    return pictures.loss(model.losses) if model and model.losses else None
