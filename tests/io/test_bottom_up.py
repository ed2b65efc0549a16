"""MRC and DeltaVision store the bottom row first, and Fiji turns them over. Also DeltaVision's stage positions."""

import json
import struct

import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import pixels
from made_files import save_dv
from support import assert_same, need, noisy, untrained

import n2v
from n2v.api.batch import FileBatch
from n2v.io.sources import read_all

mrcfile = need("mrcfile", "mrc", "zarr")

SHOWN = np.uint16(noisy((45, 40))[0])


def saved(path, shown=SHOWN):
    """A file of another program, which Fiji shows as ``shown``."""
    if path.suffix == ".mrc":
        mrcfile.write(path, shown[::-1], voxel_size=2)
    elif path.suffix == ".dv":
        save_dv(path, shown[None, None, None, ::-1])
    else:
        tifffile.imwrite(path, shown)
    return path


def in_fiji(path):
    if path.suffix == ".mrc":
        return mrcfile.read(path)[::-1]
    if path.suffix == ".zarr":
        return need("zarr").open_array(path / "0", mode="r")[...]
    if path.suffix == ".png":
        with PIL.Image.open(path) as picture:
            return np.array(picture)
    return tifffile.imread(path)


@pytest.mark.parametrize("target", [".tif", ".ome.tif", ".ome.zarr", ".png", ".mrc"])
@pytest.mark.parametrize("source", [".mrc", ".dv", ".tif"])
def test_a_copy_lies_on_its_source(source, target, tmp_path, monkeypatch):
    monkeypatch.setattr("n2v.io.writing.COPY_BLOCK", (16, 32))
    raw = saved(tmp_path / f"a{source}")
    n2v.write(copy := tmp_path / f"b{target}", raw)
    assert np.array_equal(in_fiji(copy), SHOWN)
    assert np.array_equal(n2v.read(copy), n2v.read(raw))
    for name in ("c.mrc", "c.tif"):
        n2v.write(tmp_path / name, copy)
        assert np.array_equal(in_fiji(tmp_path / name), SHOWN)


@pytest.mark.parametrize(("source", "target"), [(".mrc", ".tif"), (".dv", ".ome.zarr"), (".tif", ".mrc")])
def test_a_result_lies_on_its_input(source, target, tmp_path):
    raw = saved(tmp_path / f"a{source}")
    in_memory = untrained().predict(raw, progress=False)
    result = untrained().predict(raw, out=tmp_path / f"b{target}", progress=False)
    assert_same(np.asarray(result), in_memory)
    assert_same(in_fiji(tmp_path / f"b{target}"), in_memory if source == ".tif" else in_memory[::-1])


def test_an_array_is_stored_as_it_is(tmp_path):
    np.save(tmp_path / "a.npy", SHOWN)
    for array in (SHOWN, n2v.Image(SHOWN, "YX"), tmp_path / "a.npy"):
        n2v.write(tmp_path / "a.mrc", array)
        assert np.array_equal(mrcfile.read(tmp_path / "a.mrc"), SHOWN)


@pytest.mark.parametrize(("source", "drawn"), [(".mrc", ".tif"), (".dv", ".tif"), (".tif", ".mrc"), (".mrc", ".mrc")])
def test_a_mask_drawn_in_fiji_lies_on_the_image(source, drawn, tmp_path):
    mask = np.ones_like(SHOWN)
    mask[:10] = 0
    raw = saved(tmp_path / f"a{source}")
    untrained().predict(raw, mask=saved(tmp_path / f"mask{drawn}", mask), out=tmp_path / "b.tif", progress=False)
    assert np.array_equal(in_fiji(tmp_path / "b.tif") != SHOWN, mask)


def test_denoise_lays_a_mask_as_predict_does(tmp_path):
    mask = np.ones_like(SHOWN)
    mask[:10] = 0
    result = n2v.denoise(saved(tmp_path / "a.mrc"), mask=saved(tmp_path / "mask.tif", mask), time=0, progress=False)
    assert np.array_equal(result[::-1] != SHOWN, mask)


def smoothed(tmp_path):
    """An MRC, its truth as Fiji shows it, and the verdict on the two as arrays."""
    image, truth = noisy((96, 96))
    return saved(tmp_path / "a.mrc", image), truth, n2v.check(image[::-1], truth[::-1]).verdict


def test_check_lays_another_programs_result_on_the_input(tmp_path):
    raw, truth, expected = smoothed(tmp_path)
    assert n2v.check(raw, saved(tmp_path / "b.tif", truth)).verdict == expected == "good"


def test_a_mirrored_result_of_release_2_reads_as_before_and_is_mended_by_a_copy(tmp_path):
    raw, truth, expected = smoothed(tmp_path)
    note = {"n2v": {"version": "1.0.0", "source": ["a.mrc", 1, 2, None]}, "channel_names": []}
    (tmp_path / "out").mkdir()
    old = tmp_path / "out/a.tif"
    tifffile.imwrite(old, truth[::-1], imagej=True, metadata={"Properties": {"n2v": json.dumps(note)}})
    assert np.array_equal(n2v.read(old), truth[::-1])
    assert n2v.check(raw, old).verdict == expected
    batch = FileBatch.to_examine([raw], old.parent, axes=None, series=None, recursive=False, mask=None)
    assert [(record.output, record.error) for record in batch.records] == [(old, None)]
    n2v.write(tmp_path / "new.tif", old)
    assert np.array_equal(in_fiji(tmp_path / "new.tif"), truth)


def test_release_2s_result_of_a_folder_of_mrc_planes_is_paired_as_it_is_stored(tmp_path):
    (tmp_path / "planes").mkdir()
    _, truth, expected = smoothed(tmp_path / "planes")
    note = {"n2v": {"version": "1.0.0", "source": ["planes", None, None, None]}}
    tifffile.imwrite(tmp_path / "old.tif", truth[::-1], imagej=True, metadata={"Properties": {"n2v": json.dumps(note)}})
    assert n2v.check(tmp_path / "planes", tmp_path / "old.tif", axes="SYX").verdict == expected


def test_resuming_redoes_release_2s_mirrored_result_with_a_mask_under_its_name(tmp_path):
    raw, old, said = saved(tmp_path / "a.mrc"), tmp_path / "out/a.tif", []
    options = {"mask": SHOWN > 0, "progress": said.append}
    result = untrained().predict(raw, out=tmp_path / "new.tif", **options)
    note = {"n2v": result.metadata["n2v"] | {"version": "1.0.0", "mask": "another kind of digest"}}
    old.parent.mkdir()
    tifffile.imwrite(old, np.asarray(result), imagej=True, metadata={"Properties": {"n2v": json.dumps(note)}})
    options |= {"resume": True, "check": False}
    assert "these options" in str(untrained().predict_files(raw, old.parent, **options | {"mask": None})[0].error)
    records = [untrained().predict_files(raw, old.parent, **options)[0] for _ in range(2)]
    assert [(record.output, record.error, record.skipped) for record in records] == [
        (old, None, False),
        (old, None, True),
    ]
    assert sum("another release" in (event.message or "") for event in said) == 1
    assert list(old.parent.iterdir()) == [old]
    assert_same(in_fiji(old), in_fiji(tmp_path / "new.tif"))


def test_a_batch_into_its_own_folder_gives_an_mrc_a_tif_and_never_advises_overwriting(tmp_path):
    saved(tmp_path / "a.mrc"), saved(tmp_path / "b.tif")
    for is_repeat in (False, True):
        first, second = untrained().predict_files(tmp_path, tmp_path, resume=True, check=False, progress=False)
        assert (first.output.name, first.error, first.skipped) == ("a.tif", None, is_repeat)
        assert "input" in str(second.error)
        assert "overwrite=" not in str(second.error)


@pytest.mark.parametrize(("dtype", "names"), [(None, "a.mrc b.tif c.st"), ("int32", "a.ome.tif b.ome.tif c.ome.tif")])
def test_in_a_batch_an_mrc_gives_an_mrc_if_that_can_hold_it(dtype, names, tmp_path):
    inputs = [saved(tmp_path / "a.mrc"), saved(tmp_path / "b.dv"), saved(tmp_path / "c.mrc").rename(tmp_path / "c.st")]
    options = {"dtype": dtype, "check": False, "progress": False}
    results = untrained().predict_files(inputs, tmp_path / "out", **options)
    assert [result.output.name for result in results if result.error is None] == names.split()
    assert all(result.skipped for result in untrained().predict_files(inputs, tmp_path / "out", resume=True, **options))


def test_axes_that_move_y_leave_the_rows_alone(tmp_path):
    image = n2v.read(saved(tmp_path / "a.mrc"), axes="XY")
    n2v.write(tmp_path / "b.tif", image)
    assert np.array_equal(in_fiji(tmp_path / "b.tif"), np.asarray(image).T)


def test_slices_with_opposite_orders_of_rows_are_not_stacked(tmp_path):
    n2v.write(tmp_path / "slices/z0.tif", saved(tmp_path / "a.mrc"))
    saved(tmp_path / "slices/z1.tif")
    with pytest.raises(n2v.InputError, match="bottom row comes first"):
        n2v.read(tmp_path / "slices", axes="ZYX")


def test_napari_shows_the_rows_as_fiji_does(tmp_path):
    need("napari", "dask")
    from napari_n2v.files import read

    n2v.write(tmp_path / "b.tif", saved(tmp_path / "a.mrc"))
    for name in ("a.mrc", "b.tif"):
        [(data, _, _)] = read(str(tmp_path / name))
        assert np.array_equal(data.compute(), SHOWN)


VISITS = pixels(6, 2, 3, 20, 22)  # the field is 1.6 by 1.76 micrometres


@pytest.mark.parametrize(("order", "byte_order"), [("TCZ", "<"), ("CTZ", ">"), ("TZC", "<")])
@pytest.mark.parametrize(
    ("stage", "positions"),
    [
        ([0, 500, 900, 0.1, 500, 900], [[0, 3], [1, 4], [2, 5]]),
        ([0, 1, 2, 3, 0, 1], [[0, 4], [1, 5], [2], [3]]),  # overlapping tiles, and a round that was stopped
        ([0, 0.2, 0.4, 0.6, 0.8, 1], [[0, 1, 2, 3, 4, 5]]),  # a stage that follows a cell
    ],
)
def test_older_deltavision_files_list_positions_as_time_points(stage, positions, order, byte_order, tmp_path):
    images = read_all(save_dv(tmp_path / "a.dv", VISITS, order, byte_order, stage), series="all")
    for image, times in zip(images, positions, strict=True):
        found = np.asarray(image).transpose([image.axes.index(axis) for axis in "TCZYX" if axis in image.axes])
        assert np.array_equal(found, VISITS[times].squeeze())
        assert image.metadata["origin"]["X"] == stage[times[0]]
        assert image.scale.get("T") == (2 * (times[1] - times[0]) if len(times) > 1 else None)


@pytest.mark.parametrize(("sequence", "stored"), [(2, "RTCZ"), (3, "TCRZ"), (4, "TRCZ"), (9, "TCZR"), (11, "TZRC")])
def test_newer_deltavision_files_count_their_panels(sequence, stored, tmp_path):
    panels = pixels(3, 4, 2, 5, 20, 22)
    sections = panels.transpose([*map("RTCZ".index, stored), 4, 5]).reshape(1, 1, -1, 20, 22)
    content = bytearray(save_dv(tmp_path / "a.dv", sections).read_bytes())
    for offset, layout, *values in [(160, "h", 100), (180, "2h", 4, sequence), (196, "h", 2), (880, "i", 3)]:
        struct.pack_into(f"<{layout}", content, offset, *values)
    (tmp_path / "a.dv").write_bytes(content)
    for image, expected in zip(read_all(tmp_path / "a.dv", series="all"), panels, strict=True):
        assert np.array_equal(np.asarray(image).transpose([image.axes.index(axis) for axis in "TCZYX"]), expected)
