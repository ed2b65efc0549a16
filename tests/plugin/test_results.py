"""How results look, what is said about them, and trials, with no Qt and no child process."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel
from session_support import GOOD, PLANE, halve, job_of, kinds, select, tell, visible

import n2v
from napari_n2v import axes, messages
from napari_n2v.comparison import Shown
from napari_n2v.jobs import Choices


def names(session):
    return [layer.name for layer in session.viewer.layers]


def captions(session):
    return [layer.name for layer in session.viewer.layers if layer.visible and layer.name_overlay.visible]


def test_before_and_after_share_their_display_settings(session):
    source = session.viewer.add_image(np.stack([PLANE] * 3), axis_labels="zyx", rendering="iso", gamma=2)
    halve(session)
    result = session.viewer.layers[-1]
    assert (result.rendering, result.gamma) == ("iso", 2)
    settings = {"contrast_limits": [5, 50], "gamma": 0.5, "rendering": "average", "interpolation2d": "cubic"}
    for one, other in ((source, result), (result, source)):
        for name, value in settings.items():
            setattr(one, name, value)
        assert {name: getattr(other, name) for name in settings} == settings
        settings = {"contrast_limits": [-9, 9000], "gamma": 1.5, "rendering": "mip", "interpolation2d": "linear"}
    result.colormap = "magma"
    assert source.colormap.name == "magma"


def test_side_by_side_has_captions_annotations_and_all_that_was_in_view(session):
    viewer = session.viewer
    viewer.add_image(PLANE, name="a")
    viewer.add_labels(np.zeros(PLANE.shape, int), name="cells")
    halve(session)
    halve(session, record={"smooth": True, "method": "n2v2"})
    assert names(session) == ["a", "a denoised", "a denoised (n2v2, smooth)", "cells"]
    select(session, "a denoised")
    assert captions(session) == ["a denoised"]
    zoom = viewer.scene.camera.zoom
    session.compare(Shown.BOTH)
    panes = [[names(session)[index] for index in own] for _, own in viewer.canvas.grid.iter_viewboxes(viewer.layers)]
    assert (panes, captions(session)) == ([["a", "cells"], ["a denoised"]], ["a", "a denoised"])
    assert viewer.scene.camera.zoom * PLANE.shape[1] == pytest.approx(viewer.canvas.viewbox_size(viewer.layers)[1])
    session.compare(Shown.BEFORE)
    assert (captions(session), names(session)[-1], viewer.scene.camera.zoom) == (["a"], "cells", pytest.approx(zoom))
    session.close()
    assert captions(session) == []


def test_what_was_removed_from_each_channel_has_a_grey_pane(session):
    noise = np.random.default_rng(0).normal(0, 10, (2, 32, 40))
    session.viewer.add_image(noise, channel_axis=0, contrast_limits=[(0, 5000)] * 2)
    halve(session)
    session.compare(Shown.RESIDUAL)
    assert session.viewer.canvas.grid.actual_shape(session.viewer.layers) == (1, 2)
    for layer in session.result.residuals:
        assert (layer.colormap.name, layer.contrast_limits) == ("gray", pytest.approx([-20, 20], rel=0.1))


@pytest.mark.parametrize(("set_by_user", "white"), [(None, 9000), ((0, 500), 500)])
def test_a_movies_events_are_not_burnt_out(session, set_by_user, white):
    source = session.viewer.add_image(np.stack([PLANE] * 3), axis_labels="tyx", contrast_limits=(0, 3000))
    source.contrast_limits = set_by_user or source.contrast_limits
    halve(session, levels=[messages.Levels(0, 5000, 4000)], trial=True)
    halve(session, levels=[messages.Levels(0, 16000, 9000)])
    for layer in session.viewer.layers:
        assert (layer.contrast_limits, layer.contrast_limits_range) == ([0, white], [0, 16000])


def test_a_movie_opens_with_the_contrast_of_more_than_its_middle(tmp_path):
    movie = np.stack([PLANE] * 20)
    movie[3, :4, :4] = 16000
    n2v.write(tmp_path / "a.tif", movie, axes="TYX")
    assert ViewerModel().open(tmp_path / "a.tif", plugin="n2v")[0].contrast_limits[1] == 16000


@pytest.mark.parametrize(
    ("shape", "options", "readings"),
    [
        ((20,), {"scale": (1, 0.24, 0.24)}, {"A movie": "T", "A volume": "Z", "Separate images": "S"}),
        ((3,), {}, {"A movie": "T", "A volume": "Z", "Channels": "C", "Separate images": "S"}),
        ((20, 2), {}, {"A movie": "TC", "A volume": "ZC", "Separate images": "SC"}),
        ((1, 20), {}, {"A movie": "ST", "A volume": "SZ", "Separate images": "TS"}),
        ((9, 20), {}, {"A movie of volumes": "TZ", "Separate movies": "ST", "Separate volumes": "SZ"}),
        ((9, 20), {"axis_labels": ["t", "-3", "y", "x"]}, {"A movie of volumes": "TZ", "Separate movies": "TS"}),
        ((20,), {"axis_labels": "tyx"}, {}),
        ((1,), {}, {}),
        ((), {}, {}),
    ],
)
def test_only_unnamed_axes_are_asked_about(session, shape, options, readings):
    layer = session.viewer.add_image(np.zeros((*shape, 8, 8)), **options)
    assert axes.readings(layer) == readings
    for letters in readings.values():
        session.name_axes(letters)
        assert (axes.readings(layer), session.picture.image().metadata["axes_guessed"]) == ({}, False)


def test_the_verdict_is_a_headline_with_a_remedy_and_a_place(session):
    movie = np.random.default_rng(0).random((9, 300, 300))
    source = session.viewer.add_image(movie, axis_labels="tyx", scale=(2, 3, 3))
    place = {"T": 7, "Y": 200, "X": 40}
    details = [{"text": "spots lost light", "place": place}, {"text": "it is shifted", "place": None}]
    notice = n2v.Notice("smooth", "Smoothing shrinks", "Leave out {}", "smooth", True)
    halve(session, found=messages.CheckSummary("bad", "spots lost light", [], notice, details))
    [headline] = session.findings.headlines
    assert headline.text == "Verdict: bad. Spots lost light. Smoothing shrinks."
    assert [line.text for line in session.findings.details] == ["It is shifted.", "clipped"]
    assert session.result.remedy.settings == {"smooth": False}
    session.go_to(dict(headline.place))
    assert (session.tracer.frame, session.viewer.scene.camera.center[1:]) == (7, pytest.approx((600, 120)))
    marks = session.tracer.marks
    assert source.world_to_data([0, *marks.data_to_world(marks.data[0].mean(axis=0))])[1:] == pytest.approx([200, 40])


def test_a_remedy_that_was_tried_is_not_offered_again(session):
    session.viewer.add_image(PLANE)
    found = replace(GOOD, verdict="bad", remedy=n2v.Notice("footprint", "It is shared", "Try {}", "footprint", "5x5"))
    halve(session, found=found)
    assert session.result.remedy.settings == {"footprint": "5x5"}
    halve(session, found=found, footprints=("1x5x5",))
    assert session.result.remedy is None


def test_a_trial_takes_what_is_in_view_and_gives_way_to_the_whole_result(session):
    movie = np.random.default_rng(0).random((1000, 32, 40), np.float32)
    source = session.viewer.add_image(movie, name="a", axis_labels="tyx", scale=(0.5, 1, 1))
    mask = session.viewer.add_shapes([[(0, 0), (9, 9)]], name="mask")
    choices = Choices(training=messages.TrainingOptions(time="5min"), mask=mask)
    for frame in (100, 300):
        session.viewer.dims.set_point(0, frame / 2)
        halve(session, choices=choices, trial=True)
    job = session.child.job
    assert (np.array_equal(job.shown, movie[250:350]), job.training.time, job.mask.shape) == (True, "10s", (32, 40))
    assert visible(session) == ["a", "a trial, frames 250 to 349", "mask"]
    assert session.viewer.layers[1].translate[0] == 125
    forecast = "All of a takes about 20 seconds, after 5 min of training, and gives 5.1 MB."
    assert session.findings.headlines[-1].text == forecast
    assert (session.models, session.model, session.layer) == ([], None, source)
    assert job_of(session, session.save_result, Path("a.tif")) is None
    session.compare(Shown.RESIDUAL)
    assert np.allclose(session.result.residuals[0].data, movie[250:350] / 2)
    halve(session, choices=choices)
    assert (names(session), visible(session)) == (["a", "a denoised", "mask"], ["a denoised", "mask"])


def test_a_second_image_is_another_one_of_the_same_size(session):
    small, second, first = (session.viewer.add_image(own) for own in (PLANE[:9], PLANE + 1, PLANE))
    for layer in (small, first):
        assert (job_of(session, session.denoise, Choices(pair=layer)), kinds(session)) == (None, ["error"])
    assert np.array_equal(job_of(session, session.denoise, Choices(targets=second)).targets, PLANE + 1)


def test_a_papers_method_explains_its_fog_and_borrows_no_picture(session):
    session.viewer.add_image(PLANE)
    session.denoise(Choices(training=messages.TrainingOptions(method="n2v")))
    assert ("foggy" in session.findings.headlines[0].text, session.job.starts_trained) == (True, False)


@pytest.mark.parametrize("axes", ["CYX", "YXC", "ZCYX"])
def test_a_file_of_a_batch_opens_beside_its_result(session, tmp_path, axes):
    image = np.moveaxis(np.stack([PLANE, 2 * PLANE, 3 * PLANE]), 0, axes.replace("Z", "").index("C"))
    image = np.uint16(image[None] if "Z" in axes else image)
    n2v.write(tmp_path / "in/a.ome.tif", image, axes=axes)
    n2v.write(tmp_path / "out/a.tif", np.float32(image / 2), axes=axes)
    session.viewer.add_image(PLANE, name="old", scale=(50, 50))
    halve(session)
    session.apply_folder(tmp_path / "in", tmp_path / "out", Choices())
    written = n2v.FileResult(
        input=tmp_path / "in/a.ome.tif", output=tmp_path / "out/a.tif", verdict="bad", reasons=["it is dim"]
    )
    tell(session, file := messages.FileDone("a.ome.tif", "bad", "it is dim", written))
    assert session.findings.lines == []
    for _ in range(2):
        session.open_file(file)
    result = session.result
    assert (len(session.results), session.comparison.shown, kinds(session)) == (2, Shown.BOTH, ["bad"])
    assert session.viewer.scene.camera.center[1:] == (15.5, 19.5)
    assert np.array_equal(result.image(), image / 2)
    assert np.array_equal(result.source.image(), image)
    assert job_of(session, session.save_result, tmp_path / "out/a.tif") is None
