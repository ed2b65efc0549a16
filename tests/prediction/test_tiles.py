"""A result does not depend on how the image is cut."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, ignoring, noisy, thorough, untrained

import n2v
from n2v.io.block_writer import Writer
from n2v.model.keeping import as_applied
from n2v.observing.observation import observe
from n2v.prediction.predictor import Predictor
from n2v.prediction.suitability import fitting_stack
from n2v.prediction.tiles import CPU_MEMORY, Axis, padding, plan_layout


@given(st.integers(1, 400), st.sampled_from([1, 2, 4, 16]), st.integers(0, 60), st.integers(1, 12))
def test_tiles_cover_an_axis_once_and_see_their_whole_halo(size, multiple, halo, parts):
    axis, (before, after) = Axis(size, multiple, halo, parts), padding(size, multiple)
    padded, written = np.pad(np.arange(size), (before, after), mode="reflect"), []
    for index in range(axis.count):
        read, gather, crop, write = axis.tile(index)
        seen = np.arange(size)[read] if gather is None else np.arange(size)[read][gather]
        start = write.start + before - crop.start
        assert start % multiple == axis.length % multiple == 0
        assert np.array_equal(seen, padded[start : start + axis.length])
        assert crop.start >= halo or start == 0
        assert axis.length - crop.stop >= halo or start + axis.length == len(padded)
        written += seen[crop].tolist()
    assert written == list(range(size))


def whole(model, image, tta=False):
    applied = as_applied(model._model, smooth=False)
    pads = [padding(n, m) for n, m in zip(image.shape, applied.graph.multiple, strict=True)]
    result = Predictor.on("cpu", applied)(np.pad(image, pads, mode="reflect")[None, ..., None], tta)[0, ..., 0]
    return result[tuple(slice(p, p + n) for (p, _), n in zip(pads, image.shape, strict=True))]


@pytest.mark.parametrize(
    ("method", "settings", "shape", "tta"),
    [
        thorough("auto", {}, (301, 417), True),
        ("auto", {"restore": (7,)}, (301, 417), False),
        ("n2v", {"kernel": 5}, (301, 417), False),
        ("n2v2", {"depth": 3}, (301, 417), False),
        pytest.param("auto", {"depth": 4}, (301, 917), False, marks=pytest.mark.slow),
        pytest.param("n2v", {"depth": 5, "width": 2}, (301, 1217), False, marks=pytest.mark.slow),
        pytest.param("auto", {"depth": 6}, (301, 1817), False, marks=pytest.mark.slow),
        ("auto", {}, (9, 43, 833), False),
        thorough("auto", {}, (321, 27, 33), False),
        pytest.param("n2v2", {"depth": 1}, (9, 1231, 21), True, marks=pytest.mark.slow),
    ],
)
@ignoring("smallest tiles need")  # the deep networks
def test_tiled_equals_whole(method, settings, shape, tta):
    model, axes, events = untrained(method, len(shape), **settings), "ZYX"[-len(shape) :], []
    image = noisy(shape, axes)[0]
    tiled = model.predict(image, axes=axes, memory="3MB", tta=tta, progress=events.append)
    assert events[-1].step > 2
    assert_same(tiled, whole(model, image, tta))


@pytest.mark.parametrize("shape", [(67, 93), (5, 7), (1, 1), (9, 33, 47), (2, 5, 3)])
@ignoring("far from the training", "signals along one axis")  # as a single row is
def test_any_size(model, model3d, shape):
    result = (model if len(shape) == 2 else model3d).predict(np.full(shape, 150, "u1"), axes="ZYX"[-len(shape) :])
    assert (result.shape, result.dtype) == (shape, np.float32)
    assert result == pytest.approx(150, abs=15)


@pytest.mark.parametrize(
    ("shape", "most_overlap"),
    [
        ((48, 1024, 1024), 1.5),
        ((200, 2048, 2048), 1.9),
        ((2000, 2048, 2048), 1.9),
        ((6, 32, 256, 256), 1),
        ((100, 60, 512, 512), 1),
    ],
)
def test_volumes_and_their_movies_overlap_little_in_the_usual_memory(shape, most_overlap, monkeypatch):
    monkeypatch.setattr("n2v.prediction.tiles.spool_room", lambda: 10**10)
    model = as_applied(untrained(rank=3, width=16, means=len(shape) == 4)._model, smooth=False)
    image = n2v.Image(np.broadcast_to(np.uint8(0), shape), "TZYX"[-len(shape) :])
    stack = fitting_stack(model, observe(image))
    layout = plan_layout(model, stack, in_slabs=True)
    assert layout == plan_layout(model, stack, CPU_MEMORY, in_slabs=True)
    assert layout.tiling.work <= most_overlap * np.prod(shape[-3:])


def test_without_room_on_disk_the_default_memory_grows_where_tiles_would_be_mostly_overlap(monkeypatch):
    monkeypatch.setattr("n2v.prediction.tiles.spool_room", lambda: 10**8)
    model = as_applied(untrained(rank=3, width=16, means=True)._model, smooth=False)
    movie = n2v.Image(np.broadcast_to(np.uint8(0), (100, 60, 512, 512)), "TZYX")
    layout = plan_layout(model, fitting_stack(model, observe(movie)), in_slabs=True)
    assert not layout.spools
    assert layout.tiling.work <= 8 * 60 * 512 * 512


@ignoring("far from the training")
def test_a_movie_in_slabs_with_its_frames_on_disk_equals_the_whole():
    model, movie = untrained(rank=3, means=True, depth=1), noisy((5, 24, 24, 28), "TZYX")[0]
    movie[1, 5:20, :9] = movie[2, 7, 8, 9] = np.nan
    applied = as_applied(model._model, smooth=False)
    layout = plan_layout(applied, fitting_stack(applied, observe(movie, axes="TZYX")), 2 * 10**6, in_slabs=True)
    assert layout.spools
    tiled, expected = (model.predict(movie, axes="TZYX", memory=memory) for memory in ("2MB", None))
    assert np.array_equal(tiled, expected, equal_nan=True)


@ignoring("far from the training")
def test_a_resumed_volume_redoes_only_the_slabs_that_are_missing_or_have_changed(tmp_path, monkeypatch):
    pytest.importorskip("zarr")
    model, volume, cancel = untrained(rank=3, depth=1), noisy((160, 24, 24), "ZYX")[0], threading.Event()
    options = {"axes": "ZYX", "out": tmp_path / "a.zarr", "memory": "1MB", "resume": True}
    with pytest.raises(n2v.CancelledError):
        model.predict(volume, cancel=cancel, progress=lambda event: event.fraction > 0.7 and cancel.set(), **options)

    volume[2] += 50
    written, put = [], Writer.put
    monkeypatch.setattr(Writer, "put", lambda own, key, *rest: (written.append(key[0]), put(own, key, *rest)))
    resumed = model.predict(volume, **options)
    slices = {z for part in written for z in range(part.start, part.stop)}
    assert {2, 159} <= slices
    assert 80 not in slices
    assert np.array_equal(resumed[...], model.predict(volume, axes="ZYX"))


def test_an_absurd_memory_gets_the_usual_tiles_and_a_small_one_is_kept():
    model = untrained()._model
    stack = fitting_stack(model, observe(n2v.Image(np.zeros((900, 900)), "YX")))
    usual = plan_layout(model, stack)
    with pytest.warns(n2v.N2VWarning, match="4 bytes.*'4GB'"):
        assert plan_layout(model, stack, 4) == usual
    assert plan_layout(model, stack, 12 * 10**6).tiling.pixels < usual.tiling.pixels / 4
