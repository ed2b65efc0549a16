"""Marked objects, their traces and their table, with no Qt and no child process."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from session_support import halve, job_of, kinds, select
from support import wait_until

import n2v
from napari_n2v import objects
from napari_n2v.comparison import Shown
from napari_n2v.jobs import Choices

MOVIE = np.random.default_rng(0).normal(100, 10, (6, 40, 48)).astype(np.float32)
BOX = [(10, 12), (10, 17), (13, 17), (13, 12)]
IN_BOX = np.s_[..., 10:14, 12:18]


def trace_of(session):
    wait_until(lambda: session.poll() or not session.needs_polling)
    return session.tracer.trace


def table_of(session):
    job = job_of(session, session.save_table, Path("t.csv"))
    return objects.table(job.noisy, job.denoised, job.marks, job.place, job.mask)


def column(rows, name, **where):
    return [row[name] for row in rows if where.items() <= row.items()]


def around(y, x):
    """The pixels of a click's circle."""
    rows, columns = np.indices(MOVIE.shape[1:])
    return np.hypot(rows - y, columns - x) <= 3.5


def denoised(session, data=MOVIE, labels="tyx", choices=None, **options):
    layer = session.viewer.add_image(data, name="a", axis_labels=labels, **options)
    halve(session, choices=choices)
    return layer


@pytest.mark.parametrize("data", [MOVIE, da.from_array(MOVIE, (2, 20, 20))], ids=["in memory", "lazy"])
def test_a_click_gives_a_trace_that_equals_its_table(session, data):
    layer = denoised(session, data, scale=(0.5, 2, 2), translate=(0, 100, 50), units=("s", "um", "um"))
    session.tracer.click(np.array(layer.data_to_world((0, 20, 30))))
    trace = trace_of(session)
    means = MOVIE[:, around(20, 30)].mean(axis=1)
    assert (trace.raw, trace.denoised) == (pytest.approx(means), pytest.approx(means / 2))
    assert (trace.unit, trace.places.tolist()) == ("seconds", [0, 0.5, 1, 1.5, 2, 2.5])
    table = table_of(session)
    for name, values in (("raw", trace.raw), ("denoised", trace.denoised), ("seconds", trace.places)):
        assert column(table, name) == pytest.approx(values)
    assert session.viewer.layers.selection.active.name == "a denoised"
    session.tracer.show_frame(4)
    assert (session.tracer.frame, session.needs_polling) == (4, False)


def test_a_click_moves_its_circle_and_shift_keeps_it(session):
    denoised(session)
    for x, keeps in ((5, False), (14, False), (23, True), (32, False), (41, False), (500, False), (15, False)):
        session.tracer.click(np.array([0, 20, x]), keeps=keeps)
    clicked = session.viewer.layers["clicked"]
    assert [shape[:, 1].mean() for shape in clicked.data] == [14, 23, 41]
    assert (list(clicked.text.values), trace_of(session).title) == (["1", "2", "3"], "Shape 1")
    session.viewer.layers.remove(clicked)
    assert trace_of(session) is None
    assert (job_of(session, session.save_table, Path("t.csv")), kinds(session)[0]) == (None, "error")


def test_shapes_that_overlap_keep_all_their_pixels_in_all_frames(session):
    denoised(session)
    drawn = [[(frame, y + shift, x) for y, x in BOX] for frame, shift in ((1, 0), (4, 2))]
    shapes = session.viewer.add_shapes(drawn, shape_type="polygon")
    table = table_of(session)
    assert column(table, "raw", label=1) == pytest.approx(MOVIE[IN_BOX].mean(axis=(1, 2)))
    assert column(table, "raw", label=2) == pytest.approx(MOVIE[:, 12:16, 12:18].mean(axis=(1, 2)))
    assert trace_of(session).title == "Shape 2"
    session.viewer.dims.set_point(0, 1)
    shapes.selected_data = {0}
    assert trace_of(session).raw == pytest.approx(column(table, "raw", label=1))


def test_labels_hold_for_all_frames_unless_they_follow_their_objects(session):
    denoised(session)
    painted = np.zeros(MOVIE.shape, int)
    painted[1][IN_BOX] = 7
    painted[4][IN_BOX] = 9
    labels = session.viewer.add_labels(painted)
    assert (trace_of(session), session.tracer.problem) == (None, "Label 1 is not painted anywhere.")
    select(session, "a denoised")
    session.viewer.dims.set_point(0, 1)
    session.tracer.click(np.array([1, 11, 13]))
    means = MOVIE[IN_BOX].mean(axis=(1, 2))
    assert (trace_of(session).title, trace_of(session).raw) == ("Label 7", pytest.approx(means))
    assert column(table_of(session), "raw") == pytest.approx([*means, *means])

    moving = np.zeros(MOVIE.shape, int)
    for frame in range(5):
        moving[frame, 5, frame] = 7
    labels.data = moving
    along = MOVIE[range(5), 5, range(5)]
    assert trace_of(session).raw == pytest.approx([*along, np.nan], nan_ok=True)
    assert column(table_of(session), "raw") == pytest.approx(along)


def test_labels_on_another_grid_are_laid_over_the_image(session):
    denoised(session)
    session.viewer.add_labels(np.ones((2, 3), int), scale=(2, 2), translate=(10.5, 12.5))
    assert trace_of(session).raw == pytest.approx(MOVIE[IN_BOX].mean(axis=(1, 2)))
    assert column(table_of(session), "pixels") == [24] * 6
    session.viewer.layers[-1].rotate = 30
    assert job_of(session, session.save_table, Path("t.csv")) is None


def test_a_still_is_traced_along_a_line_in_the_slice_that_is_shown(session):
    denoised(session, labels="zyx", scale=(1, 0.5, 0.5), units="um")
    session.viewer.dims.set_point(0, 4)
    session.viewer.add_shapes([[(5, 2), (5, 10)]], shape_type="line", units="um")
    trace = trace_of(session)
    assert (trace.raw, trace.places) == (pytest.approx(MOVIE[4, 10, 4:21]), pytest.approx(np.arange(17) / 2))
    session.viewer.dims.set_point(0, 2)
    assert trace_of(session).denoised == pytest.approx(MOVIE[2, 10, 4:21] / 2)
    session.viewer.layers[-1].add_rectangles([np.divide(BOX, 2)])
    assert (trace_of(session).title, trace_of(session).raw) == (
        "Across shape 2 in slice 2",
        pytest.approx(MOVIE[2, 11, 8:22]),
    )
    table = table_of(session)
    assert column(table, "raw", label=1) == pytest.approx(MOVIE[2, 10, 4:21])
    assert column(table, "distance", label=1) == pytest.approx(trace.places)
    assert column(table, "raw", label=2) == pytest.approx([MOVIE[2][IN_BOX].mean()])


@pytest.mark.parametrize("options", [{"channel_axis": 0, "axis_labels": "tyx"}, {"axis_labels": "ctyx"}])
def test_each_channel_has_its_trace(session, options):
    session.viewer.add_image(np.stack([MOVIE, 3 * MOVIE]), **options)
    halve(session)
    session.viewer.add_shapes([BOX])
    session.tracer.choose_channel(1)
    assert trace_of(session).raw == pytest.approx(3 * MOVIE[IN_BOX].mean(axis=(1, 2)))
    assert column(table_of(session), "denoised", channel=1) == pytest.approx(trace_of(session).denoised)


def test_what_a_mask_leaves_out_is_in_no_trace(session):
    painted = np.zeros(MOVIE.shape, int)
    painted[3, :, :15] = 1
    mask = session.viewer.add_labels(painted)
    denoised(session, choices=Choices(mask=mask, is_inside_mask=False))
    assert np.array_equal(session.child.job.mask, painted[3] == 0)
    session.viewer.add_shapes([BOX])
    means = MOVIE[:, 10:14, 15:18].mean(axis=(1, 2))
    assert (trace_of(session).raw, column(table_of(session), "raw")) == (pytest.approx(means), pytest.approx(means))


def test_a_line_scan_opens_as_a_kymograph_and_is_traced_down_its_rows(session, tmp_path):
    scan = MOVIE[0]
    n2v.write(tmp_path / "a.tif", n2v.Image(scan, "TX", scale={"T": 0.002, "X": 0.5}))
    [layer] = session.viewer.open(tmp_path / "a.tif", plugin="n2v")
    halve(session)
    saved = job_of(session, session.save_result, tmp_path / "b.tif").image
    assert (saved.axes, saved.scale) == ("TX", pytest.approx({"T": 0.002, "X": 0.5}))
    session.tracer.click(np.array(layer.data_to_world((9, 20))))
    trace = trace_of(session)
    assert (trace.raw, trace.unit) == (pytest.approx(scan[:, 17:24].mean(axis=1)), "seconds")
    assert column(table_of(session), "denoised") == pytest.approx(trace.denoised)

    session.viewer.cursor.position = layer.data_to_world((12, 3))
    assert session.tracer.frame == 12
    column_in_view = session.viewer.scene.camera.center[-1]
    session.tracer.show_frame(30)
    assert session.tracer.frame == 30
    assert session.viewer.scene.camera.center[-2:] == pytest.approx((layer.data_to_world((30, 0))[0], column_in_view))


def test_a_signal_is_traced_along_its_row(session):
    session.viewer.add_image(MOVIE[0])
    session.name_rows("S")
    halve(session)
    assert session.child.job.shown.axes == "SX"
    session.tracer.click(np.array([9, 20]))
    assert trace_of(session).raw == pytest.approx(MOVIE[0, 9])
    assert column(table_of(session), "raw", sample=9) == pytest.approx(MOVIE[0, 9])


def test_the_trace_follows_the_selected_result(session):
    denoised(session)
    session.viewer.add_image(MOVIE + 1000, name="b", axis_labels="tyx")
    halve(session)
    session.compare(Shown.BOTH)
    session.tracer.click(np.array([0, 20, 20]))
    assert session.viewer.canvas.grid.actual_shape(session.viewer.layers) == (1, 2)
    treated = trace_of(session).raw
    select(session, "a denoised")
    assert trace_of(session).raw == pytest.approx(treated - 1000)


def test_a_trial_is_traced_in_its_own_frames(session):
    movie = np.random.default_rng(0).random((300, 32, 32), np.float32)
    session.viewer.add_image(movie, axis_labels="tyx")
    session.viewer.dims.set_point(0, 200)
    halve(session, trial=True)
    session.viewer.add_shapes([BOX])
    trace = trace_of(session)
    assert trace.places.tolist() == [*range(150, 250)]
    assert trace.denoised == pytest.approx(movie[150:250][IN_BOX].mean(axis=(1, 2)) / 2)
    assert job_of(session, session.save_table, Path("t.csv")) is None


def test_layers_in_other_units_are_met_where_napari_shows_them(session):
    volumes = np.stack([MOVIE, 2 * MOVIE, 3 * MOVIE])
    session.viewer.add_image(volumes, name="in nm", scale=(500, 500, 100, 100), units=("ms", "nm", "nm", "nm"))
    denoised(session, volumes, "tzyx", scale=(0.5, 0.5, 0.1, 0.1), units=("s", "um", "um", "um"))
    session.viewer.dims.point = (500, 1000, 0, 0)
    session.tracer.click(np.array([500, 1000, 2000, 3000]))
    assert trace_of(session).raw == pytest.approx(volumes[:, 2, around(20, 30)].mean(axis=1))
    assert session.tracer.frame == 1
    session.go_to({"T": 2, "Z": 4, "Y": 8, "X": 9})
    assert session.viewer.dims.point[:2] == pytest.approx((1000, 2000))
    assert trace_of(session).raw == pytest.approx(volumes[:, 4, around(8, 9)].mean(axis=1))
    painted = np.zeros(MOVIE.shape[1:], int)
    painted[IN_BOX] = 1
    for add, marks in ((session.viewer.add_shapes, [BOX]), (session.viewer.add_labels, painted)):
        add(marks, scale=(100, 100), units="nm")
        assert trace_of(session).raw == pytest.approx(volumes[:, 4][IN_BOX].mean(axis=(1, 2)))


def test_cells_that_are_clicked_in_a_volume_stay_in_their_slices(session):
    volumes = np.stack([MOVIE, 2 * MOVIE])
    layer = denoised(session, volumes, "tzyx", scale=(1, 2.5, 1, 1), translate=(0, 7, 0, 0))
    for z, x in ((1, 10), (4, 30)):
        world = np.array(layer.data_to_world((0, z, 20, x)))
        session.viewer.dims.point = world
        session.tracer.click(world, keeps=True)
    table = table_of(session)
    for label, z, x in ((1, 1, 10), (2, 4, 30)):
        assert column(table, "raw", label=label, slice=z) == pytest.approx(volumes[:, z, around(20, x)].mean(axis=1))
    assert trace_of(session).title == "Shape 2 in slice 4"


def test_a_click_traces_the_channel_that_is_shown(session):
    denoised(session, np.stack([MOVIE, 3 * MOVIE]), "ctyx")
    session.viewer.dims.set_point(0, 1)
    session.tracer.click(np.array([1, 0, 20, 30]))
    assert trace_of(session).raw == pytest.approx(3 * MOVIE[:, around(20, 30)].mean(axis=1))
    session.viewer.layers.clear()
    session.viewer.add_image(np.stack([MOVIE, 3 * MOVIE]), channel_axis=0, axis_labels="tyx")
    halve(session)
    session.result.layers[1].visible = False
    session.tracer.click(np.array([0, 20, 30]))
    assert trace_of(session).raw == pytest.approx(MOVIE[:, around(20, 30)].mean(axis=1))


def test_a_trace_follows_layers_that_are_moved(session):
    layer = denoised(session)
    session.tracer.click(np.array([0, 20, 30]))
    trace_of(session)
    layer.scale = (0.5, 2, 2)
    assert trace_of(session).places[1] == 0.5
    assert column(table_of(session), "raw") == pytest.approx(MOVIE[:, around(20, 30)].mean(axis=1))
    shapes = session.viewer.add_shapes([BOX], scale=(2, 2))
    trace_of(session)
    shapes.translate = (4, 0)
    assert trace_of(session).raw == pytest.approx(MOVIE[:, 12:16, 12:18].mean(axis=(1, 2)))
    layer.affine = [[1, 0, 0, 0], [0, 1, 0, 4], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert trace_of(session).raw == pytest.approx(MOVIE[IN_BOX].mean(axis=(1, 2)))


def test_a_result_that_was_moved_off_its_input_is_not_measured(session):
    denoised(session)
    session.result.layers[0].translate = (0, 0, 9)
    session.tracer.click(np.array([0, 20, 30]))
    assert (trace_of(session), "no longer lies on" in session.tracer.problem) == (None, True)
    assert job_of(session, session.save_table, Path("t.csv")) is None


def test_a_shape_that_was_drawn_from_the_side_is_refused(session):
    denoised(session, labels="zyx")
    session.viewer.add_shapes([[(1, 10, 12), (1, 10, 17), (4, 10, 17), (4, 10, 12)]])
    assert (trace_of(session), "several planes" in session.tracer.problem) == (None, True)
    assert job_of(session, session.save_table, Path("t.csv")) is None


def test_a_movie_with_a_pause_is_plotted_at_its_own_times(session, tmp_path):
    times = [0, 1, 2, 60, 61, 62]
    n2v.write(tmp_path / "a.ome.tif", n2v.Image(MOVIE, "TYX", scale={"T": 1}, metadata={"times": times}))
    session.viewer.open(tmp_path / "a.ome.tif", plugin="n2v")
    halve(session)
    session.tracer.click(np.array([0, 20, 30]))
    assert trace_of(session).places.tolist() == column(table_of(session), "seconds") == times


def test_a_painted_volume_masks_only_its_own_slices_of_a_movie(session):
    painted = np.zeros(MOVIE.shape, int)
    painted[3, :, :15] = 1
    mask = session.viewer.add_labels(painted)
    denoised(session, np.stack([MOVIE, 2 * MOVIE]), "tzyx", Choices(mask=mask, is_inside_mask=False))
    session.viewer.add_shapes([[(z, y, x) for y, x in BOX] for z in (3, 1)])
    table = table_of(session)
    assert column(table, "pixels", frame=1) == [12, 24]
    assert trace_of(session).raw == pytest.approx(column(table, "raw", label=2))


def test_a_trial_has_no_trace_of_another_image(session):
    session.viewer.add_image(MOVIE)
    session.name_axes("S")
    session.viewer.dims.set_point(0, 2)
    halve(session, trial=True)
    session.tracer.click(np.array([2, 20, 30]))
    assert trace_of(session).denoised == pytest.approx(MOVIE[2, 20] / 2)
    session.viewer.dims.set_point(0, 1)
    assert (trace_of(session), "outside" in session.tracer.problem) == (None, True)
