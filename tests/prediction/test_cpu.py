"""The stages give what the whole graph gives, however the cores share them, and a long job keeps in touch."""

import os
import threading

import numpy as np
import pytest
from support import assert_same, correcting, ignoring, noisy, untrained

import n2v
from n2v.cores import GRANTS, THREADS, allowed_cores
from n2v.model.keeping import as_applied
from n2v.model.onnx import INPUT_NAME, to_onnx
from n2v.prediction.cpu import OnnxRuntime
from n2v.prediction.forecast import Pace
from n2v.prediction.sessions import session_for
from n2v.prediction.stages import values_held
from n2v.progress import Forecast


@pytest.mark.parametrize(
    ("method", "shape", "settings"),
    [
        ("auto", (200, 168), {}),
        ("auto", (48, 56), {"channels": 3, "joint": False}),
        ("auto", (5, 48, 40), {"means": True}),
        ("n2v", (16, 48, 40), {"kernel": 5}),
        ("n2v2", (120, 96), {}),
        ("n2v2", (16, 48, 40), {}),
    ],
)
def test_stages_equal_the_whole_graph_in_any_pieces(method, shape, settings, monkeypatch):
    model = as_applied(untrained(method, len(shape), **settings)._model, smooth=False)
    batch = np.random.default_rng(0).standard_normal((2, *shape, model.graph.inputs), np.float32)
    runtime = OnnxRuntime(model.graph, model.weights)
    whole = runtime(batch)
    assert_same(whole, session_for(to_onnx(model.graph, model.weights)).run(None, {INPUT_NAME: batch})[0])

    monkeypatch.setattr("n2v.prediction.cpu.allowed_cores", lambda: 7)
    monkeypatch.setattr("n2v.prediction.cpu.LARGE_FRAME", 10_000)
    monkeypatch.setattr("n2v.prediction.passage.LEAST_PIECE_VALUES", 2**10)
    wanted, shares = tuple(slice(side // 3, side // 2 + 1) for side in shape), []
    assert np.array_equal(runtime(batch, wanted, shares.append)[:, *wanted], whole[:, *wanted])
    assert sum(shares) == pytest.approx(1)


def test_a_deep_volume_holds_only_some_planes():
    graph = untrained(rank=3, width=16)._model.graph
    every_plane = 100 * graph.width
    assert values_held(graph, 100) == values_held(graph, 10_000) < every_plane / 4


def test_a_volume_that_is_planned_slab_by_slab_equals_the_whole(monkeypatch):
    model, image = untrained(rank=3), noisy((90, 16, 16), "ZYX")[0]
    whole = model.predict(image, axes="ZYX")
    monkeypatch.setattr("n2v.prediction.tiles.MOST_SLICES", 1)
    monkeypatch.setattr("n2v.prediction.tiles.SLAB_SHARE", 0.01)
    slabs, go_on = [], OnnxRuntime.go_on
    monkeypatch.setattr(OnnxRuntime, "go_on", lambda *own, **named: slabs.append(1) or go_on(*own, **named))
    assert np.array_equal(model.predict(image, axes="ZYX"), whole)
    assert len(slabs) > 10


@ignoring("far from the training")
def test_a_job_of_one_tile_reports_and_stops_within_it(monkeypatch):
    monkeypatch.setattr("n2v.prediction.predictor.PATIENCE", 0.001)
    cancel, fractions = threading.Event(), []

    def stop(event):
        fractions.append(event.fraction)
        if event.fraction > 0:
            cancel.set()

    with pytest.raises(n2v.CancelledError):
        untrained(rank=3).predict(noisy((200, 64, 64), "ZYX")[0], axes="ZYX", progress=stop, cancel=cancel)
    assert 0 < fractions[-1] < 1


@pytest.mark.parametrize("name", [*GRANTS, THREADS])
def test_a_cluster_jobs_allowance_is_kept(name, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv(name, "1")
    assert allowed_cores() == 1


@pytest.mark.parametrize(
    ("total", "expected"),
    [
        (20, []),
        (600, ["It takes about 10 minutes, and about 52 GB of disk."]),
        (36_000, ["It takes about 10 hours, and about 52 GB of disk."]),
    ],
)
def test_long_work_is_forecast_once_and_early(total, expected, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    forecast, said = Forecast("It", 52_400_000_000), []
    for done in range(1, 10):
        clock[0] = 5 + done  # after a slow start, one part a second
        said.append(forecast.after(done, left=total - done))
    assert list(filter(None, said)) == expected


def test_the_time_before_any_progress_is_not_extrapolated(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    forecast, said = Forecast("It", 0), []
    for clock[0] in range(30):
        done = max(0, clock[0] - 10)
        said.append(forecast.after(done, left=20 - done))
    assert not any(said)


@pytest.mark.parametrize(("expected", "said"), [(500, []), (300, ["It takes about 10 minutes."])])
def test_a_forecast_is_corrected_only_if_it_is_far_off(expected, said, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    forecast, found = Forecast("It", 0, expected), []
    for clock[0] in range(1, 600):
        found.append(forecast.after(clock[0], left=600 - clock[0]))
    assert list(filter(None, found)) == said


def test_a_zarr_is_refused_by_how_well_its_pixels_compress(tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    model, image = correcting(untrained()), noisy((512, 512))[0]
    monkeypatch.setattr("n2v.prediction.forecast.SAMPLED_FROM", 0)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": image.nbytes // 2}))
    with pytest.raises(n2v.FileError, match="no space left"):
        model.predict(image, out=tmp_path / "a.zarr")

    image[128:] = 0
    expected = n2v.Job(image, tmp_path / "a.zarr")._bytes_on_disk
    model.predict(image, out=tmp_path / "a.zarr")
    assert sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) == pytest.approx(
        expected, rel=0.3
    )


@ignoring("far from the training")
def test_a_long_batch_is_forecast_first_and_one_that_cannot_fit_is_refused(tmp_path, monkeypatch):
    model, events = untrained(), []
    for name in "abc":
        n2v.write(tmp_path / "in" / f"{name}.tif", noisy((100, 100))[0])
    monkeypatch.setattr("n2v.api.job.SLOWEST_PACE", 1)
    monkeypatch.setattr(Pace, "seconds_for", lambda pace, work: 200)
    model.predict_files(tmp_path / "in", tmp_path / "out", check=False, progress=events.append)
    said = [event.message for event in events if event.message]
    assert (
        said == [events[0].message] == ["Denoising these 3 images takes about 10 minutes, and about 0.12 MB of disk."]
    )

    room_for_two = type("Usage", (), {"free": 100_000})
    monkeypatch.setattr("shutil.disk_usage", lambda _: room_for_two)
    with pytest.raises(n2v.FileError, match="no space left"):
        model.predict_files(tmp_path / "in", tmp_path / "full", progress=False)
    assert not (tmp_path / "full").exists()


def test_a_job_is_forecast_once_and_before_its_training(monkeypatch):
    monkeypatch.setattr("n2v.api.job.SLOWEST_PACE", 1)
    monkeypatch.setattr(Pace, "seconds_for", lambda pace, work: 600)
    events = []
    n2v.denoise(n2v.Image(noisy((64, 64))[0], "YX", name="a"), steps=1, device="cpu", progress=events.append)
    said = [
        event.message if "takes about" in event.message else "step"
        for event in events
        if event.step or "takes about" in event.message
    ]
    assert said[0] == "a: denoising takes about 10 minutes after the training."
    assert set(said[1:]) == {"step"}
