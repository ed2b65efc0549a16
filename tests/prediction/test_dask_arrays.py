"""A Dask array gives a lazy result."""

import numpy as np
import pytest
from support import assert_same, need, noisy, untrained

import n2v

COUNTS = np.random.default_rng(0).poisson(noisy((96, 96))[1] / 5)
OFFSETS = [("u4", 4_000_000_000), ("i4", -2_000_000_123), ("i8", 10**12 + 345), ("f8", -1e9 - 0.5), ("f4", 10**7)]


def raised(pixels, dtype, offset):
    return pixels.astype(dtype) + np.dtype(dtype).type(offset)


@pytest.mark.parametrize("settings", [{}, {"means": True}])
def test_a_dask_array_has_its_offset_taken_off_too(settings):
    da = need("dask.array")
    model, counts = untrained(depth=1, **settings), np.stack([COUNTS, COUNTS.T])
    found = model.predict(da.from_array(raised(counts, "u4", 10**7), chunks=48), axes="TYX").compute()
    assert np.abs(found.astype("f8") - 1e7 - model.predict(counts, axes="TYX")).max() < 0.52
    with pytest.raises(n2v.InputError, match="offset"):
        model.predict(da.from_array(raised(counts, *OFFSETS[0])), axes="TYX").compute()


@pytest.mark.parametrize(
    ("settings", "shape", "axes"),
    [
        ({}, (2203, 2101), "YX"),
        ({"rank": 3, "channels": 2}, (2, 9, 2, 33, 30), "TZCYX"),
        ({"time_context": 1}, (21, 17, 18), "TYX"),
    ],
)
def test_dask_in_gives_lazy_dask_out(settings, shape, axes):
    da, reads = need("dask.array"), []
    model, image = untrained("n2v2", **settings), noisy(shape, axes)[0]
    source = da.from_array(image, chunks=[max(1, n // 3) for n in shape])
    result = model.predict(source.map_blocks(lambda x: reads.append(1) or x, meta=source._meta), axes=axes)
    assert isinstance(result, da.Array)
    assert not reads
    assert_same(result.compute(), model.predict(image, axes=axes))


@pytest.mark.parametrize(("shape", "axes"), [((256, 256), "YX"), ((3, 128, 128), "ZYX")])
def test_diffraction_peaks_come_back_through_dask(shape, axes):
    image = np.float32(np.random.default_rng(0).poisson(20, shape))
    image[..., 16::32, 16::32] += 3000
    model = n2v.train(image, axes=axes, time=0)
    result = model.predict(need("dask.array").from_array(image), axes=axes).compute()
    assert result[..., 16::32, 16::32].min() > 2900
    assert_same(result, model.predict(image, axes=axes))


def test_a_wide_gap_is_filled_as_in_the_whole_image():
    image = np.float32(np.random.default_rng(0).poisson(np.linspace(20, 320, 400), (400, 400)))
    image[100:300, 100:300] = np.nan
    model = n2v.train(image, time=0)
    result = model.predict(need("dask.array").from_array(image)).compute()
    np.testing.assert_allclose(result, model.predict(image), rtol=0, atol=0.01)
