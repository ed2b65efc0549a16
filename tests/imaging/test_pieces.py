"""Compressed data is decoded once, in whatever order it is needed."""

from collections import Counter

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from support import noisy, thorough, untrained

import n2v
from n2v.imaging import pieces
from n2v.imaging.pieces import PieceReader
from n2v.io import open_files
from n2v.observing.observation import Observation
from n2v.recipe.request import Budget, Request
from n2v.training.plan import plan_request


class Chunked:
    """An array that counts how often each of its chunks is decoded."""

    def __init__(self, pixels, chunks):
        self.pixels, self.chunks, self.shape, self.dtype = pixels, chunks, pixels.shape, pixels.dtype
        self.decoded = Counter()

    def __getitem__(self, key):
        touched = [
            range(part.start // side, (part.stop - 1) // side + 1) for part, side in zip(key, self.chunks, strict=True)
        ]
        self.decoded.update(map(tuple, np.stack(np.meshgrid(*touched), -1).reshape(-1, len(key)).tolist()))
        return self.pixels[key].copy()


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(pieces, "MEMORY_BYTES", 1)
    monkeypatch.setattr(pieces, "MIN_PIECE_BYTES", 1)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.sampled_from([0, 100, 1000, 10**6]), st.data())
def test_any_region_is_right_whatever_the_room(shape, file_bytes, data):
    pixels = np.arange(np.prod(shape), dtype="u2").reshape(shape)
    source = Chunked(pixels, tuple(data.draw(st.integers(1, length + 1)) for length in shape))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces.PieceCache, "_current", None)
        patch.setattr(pieces, "MEMORY_BYTES", data.draw(st.integers(1, 300)))
        patch.setattr(pieces, "FILE_BYTES", file_bytes)
        patch.setattr(pieces, "MIN_PIECE_BYTES", data.draw(st.integers(1, 64)))
        reader = PieceReader(source)
        rng = np.random.default_rng(0)
        for _ in range(20):
            region = tuple(slice(*np.sort(rng.choice(length + 1, 2, replace=False)).tolist()) for length in shape)
            assert np.array_equal(reader[region], pixels[region])
    if file_bytes >= pixels.nbytes:
        assert max(source.decoded.values()) == 1


@pytest.mark.parametrize("chunks", [thorough((1, 150, 150)), (20, 50, 50), thorough((20, 150, 150))])
def test_set_up_and_3d_prediction_each_decode_a_piece_once(little_memory, monkeypatch, chunks):
    monkeypatch.setattr("n2v.training.blindspot.patches.POOL_BYTES", 2**20)
    volume = noisy((20, 150, 150), "ZYX")[0]
    source = Chunked(volume, chunks)
    plan = plan_request(Request(observations=[Observation(n2v.Image(source, "ZYX"))], budget=Budget(steps=1), seed=0))
    plan.batches(100)
    assert set(source.decoded.values()) == {1}
    model, events = untrained(rank=3, depth=1), []
    result = model.predict(source, axes="ZYX", memory="10MB", smooth=True, progress=events.append)
    assert events[-1].step > 8
    assert set(source.decoded.values()) == {2}
    assert np.array_equal(result, model.predict(volume, axes="ZYX", memory="15MB", smooth=True))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_the_movies_of_a_folder_are_not_reopened_for_each_frame(compression, tmp_path, monkeypatch):
    for index in range(4):
        movie = noisy((100, 32, 32), "TYX", seed=index)[0]
        tifffile.imwrite(tmp_path / f"{index}.ome.tif", movie, metadata={"axes": "TYX"}, compression=compression)
    images, opens, format_of = [n2v.read(path) for path in sorted(tmp_path.iterdir())], [], open_files.format_of
    monkeypatch.setattr(open_files, "format_of", lambda path: opens.append(path) or format_of(path))
    with open_files.keeping_files_open():  # as in n2v.train
        plan_request(Request(observations=list(map(Observation, images)), budget=Budget(steps=1), seed=0))
    assert len(opens) <= len(images)


def test_a_later_job_sees_rewritten_pixels():
    source = Chunked(noisy((64, 64))[0], (64, 64))
    first = n2v.inspect(source).noise[0].mean
    source.pixels += 100
    assert n2v.inspect(source).noise[0].mean == pytest.approx(first + 100)


def test_a_full_disk_only_costs_time(little_memory, monkeypatch):
    def full(**_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pieces.PieceCache, "_current", None)
    monkeypatch.setattr("tempfile.TemporaryFile", full)
    pixels = np.arange(24).reshape(4, 6)
    reader = PieceReader(Chunked(pixels, (1, 6)))
    for _ in range(2):
        assert np.array_equal(reader[slice(0, 4), slice(1, 3)], pixels[:, 1:3])


def test_a_piece_that_two_threads_decoded_does_not_confuse_the_file(monkeypatch):
    monkeypatch.setattr(pieces, "MEMORY_BYTES", 100)
    monkeypatch.setattr(pieces, "FILE_BYTES", 400)
    cache = pieces.PieceCache()

    def value(name, decode=None):
        return cache.part(name, 0, decode or (lambda: np.full(100, name, "u1")))

    def decode_beside_another_thread():
        value(0), value(1)
        return np.zeros(100, "u1")

    value(0, decode_beside_another_thread)
    for name in (2, 3, 4, 5):
        value(name)
    assert [value(name, lambda: np.array([-1])) for name in (1, 2, 3, 4, 5, 0)] == [1, 2, 3, 4, 5, -1]


def test_parts_of_planes_are_decoded_once_and_never_go_to_the_disk(monkeypatch):
    monkeypatch.setattr(pieces.PieceCache, "_current", None)
    monkeypatch.setattr(pieces, "MEMORY_BYTES", 200)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: pytest.fail("a temporary file was made"))
    decoded = []
    planes = pieces.PlaneArray(
        (4, 10, 10), "u1", 2, lambda index: decoded.append(index) or np.full(100, index[0]).astype("u1")
    )
    assert [planes[:2, row, 0].tolist() for row in range(10)] == [[0, 1]] * 10
    assert len(decoded) == 2
    assert planes[:, 0, 0].tolist() == [0, 1, 2, 3]
