"""The report as one self-contained page, and its parts for Jupyter. All text is escaped here."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from n2v import __version__
from n2v.citations import citations
from n2v.footprint import footprint_name
from n2v.noise.measure import Noise
from n2v.trust import pictures

_COLOURS = {"good": "#1a7f37", "doubtful": "#9a6700", "bad": "#cf222e"}
_STYLE = "body{font:16px/1.5 sans-serif;max-width:1140px;margin:2em auto;padding:0 1em;overflow-wrap:anywhere}"

Summary = Mapping[str, Any]
"""A model's method, axes, settings, footprints, noise, history and parameters."""


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _list(items: Sequence[str]) -> str:
    return "<ul>" + "".join(_tag("li", item) for item in items) + "</ul>" if items else ""


def _picture(png: bytes, description: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    return f'<p><img style="max-width:100%" alt="{escape(description)}" src="{source}"></p>'


def _noise(noises: Sequence[Noise], footprints: Any = None) -> str:
    return _picture(pictures.noise(noises, footprints), "Noise level, correlation and footprint") if noises else ""


def _loss(model: Summary) -> str:
    if not model["history"]:
        return ""
    note = (
        "The loss levels off at the noise's own variance, not at zero. The two curves are measured on different pixels."
    )
    return _picture(pictures.loss(model["history"]), "Loss curve") + _tag("p", note)


def _methods(model: Summary | None) -> str:
    text = f"Images were denoised with n2v {__version__}, an independent implementation of Noise2Void [1]."
    if model is None:
        return _tag("p", text + " The result does not record the settings that made it.") + _references(citations())
    settings, history = model["settings"], model["history"]
    footprints = list(dict.fromkeys(footprint_name(footprint) for footprint in model["footprints"]))
    text += f" A {len(model['axes'])}D U-Net (method {model['method']}) was trained on the noisy images alone"
    if steps := model.get("steps") or (history and history[-1]["step"]):
        text += f", for {steps} steps"
    if settings:
        text += (
            f", on batches of {settings['batch_size']} patches of {'x'.join(map(str, settings['patch']))} pixels. "
            f"It had depth {settings['depth']} and {settings['width']} filters at full resolution. "
            f"{settings['mask_fraction']:.1%} of the pixels were blind spots, with {settings['replacement']} "
            f"replacement and the {settings['loss'].upper()} loss (seed {settings['seed']})"
        )
        if settings["time_context"]:
            text += f". The network also saw {settings['time_context']} frame(s) on each side"
    structured = footprints != ["none"]
    text += (
        f". Neighbouring pixels were hidden with each blind spot (footprint: {' and '.join(footprints)}) [2]."
        if structured
        else "."
    )
    return _tag("p", text) + _references(citations(model["method"], structured))


def _references(entries: Sequence[tuple[str, str]]) -> str:
    return "<ol>" + "".join(_tag("li", f"{text} doi:{doi}") for text, doi in entries) + "</ol>"


def _verdict(verdict: str, reasons: Sequence[str]) -> str:
    return f'<h2 style="color:{_COLOURS[verdict]}">Verdict: {verdict}</h2>' + _list(reasons)


def _comparison(shown: pictures.View) -> str:
    note = (
        "All panels have the same contrast. The residual is what was removed. It may be stronger where the image is "
        "bright, but it should be grain, with no lines or spots of its own."
    )
    caption = f" Shown: {shown.caption}." if shown.caption else ""
    return _picture(pictures.comparison(shown), "Noisy, denoised and residual") + _tag("p", note + caption)


def model_html(model: Summary) -> str:
    return _tag("h3", "n2v model") + _loss(model) + _noise(model["noise"], model["footprints"]) + _methods(model)


def inspection_html(text: str, noises: Sequence[Noise]) -> str:
    return _tag("pre", text) + _noise(noises)


def check_html(verdict: str, reasons: Sequence[str], shown: pictures.View) -> str:
    return _verdict(verdict, reasons) + _comparison(shown)


def page(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"{_tag('title', title)}<style>{_STYLE}</style></head><body>{_tag('h1', title)}{body}</body></html>"
    )


def report_page(
    names: tuple[str, str], check: str, noises: Sequence[Noise], warnings: Sequence[str], model: Summary | None
) -> str:
    body = _tag("p", f"Noisy: {names[0]}") + _tag("p", f"Denoised: {names[1]}") + check
    body += _tag("h2", "The noise") + _list(warnings) + _noise(noises, model and model["footprints"])
    if model and model["history"]:
        body += _tag("h2", "Training") + _loss(model)
    return page("n2v report", body + _tag("h2", "Methods") + _methods(model))
