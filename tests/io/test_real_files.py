"""Files from real microscopes and other programs."""

import numpy as np
import pytest
from support import need

import n2v
from n2v.io.folders import find_files
from n2v.io.sources import read_all

# Axes, shape and scale, as each file's own metadata gives them.
EXPECTED = {
    "czi/tiles_z.czi": ("CZYX", (2, 2, 512, 510), {"Z": 4.0, "Y": 0.8303, "X": 0.8303}),
    "czi/RGB-multichannel.czi": ("SYXC", (7, 81, 147, 3), {"Y": 2.9585, "X": 2.9585}),
    "nd2/cluster.nd2": ("TZCYX", (3, 10, 2, 31, 38), {"Z": 0.5, "Y": 0.1678, "X": 0.1678}),
    "lif/xz-example.lif": ("TCYX", (20, 2, 128, 128), {"T": 0.53, "Y": 0.1403, "X": 0.1403}),
    "mrc/EMD-3197.map": ("ZYX", (20, 20, 20), dict.fromkeys("ZYX", 0.00114)),
    "ome_tiff/multifile_master/multifile-Z3.ome.tiff": ("ZYX", (5, 24, 18), {}),
    "micromanager_ndtiff/NDTiff3.2_monochrome_NDTiffStack.tif": ("TZYX", (8, 16, 64, 64), {"Y": 1.0, "X": 1.0}),
    "ome_zarr/image-03.zarr": ("ZYX", (2, 100, 100), dict.fromkeys("ZYX", 1.0)),
    "ome_zarr/6001240_labels_v0.5.zarr": ("CZYX", (2, 236, 68, 67), {"Z": 0.5002, "Y": 1.4416, "X": 1.4416}),
}

LIBRARIES = {"czi": "pylibCZIrw", "nd2": "nd2", "lif": "liffile", "mrc": "mrcfile", "ome_zarr": "zarr"}


def need_library_for(name):
    folder = name.partition("/")[0]
    if folder in LIBRARIES:
        need(LIBRARIES[folder])


@pytest.mark.parametrize("name", EXPECTED)
def test_axes_and_calibration_of_real_files(name, shared):
    need_library_for(name)
    axes, shape, scale = EXPECTED[name]
    image = n2v.read(shared / "formats" / name, series=0)
    assert (image.axes, image.shape) == (axes, shape)
    assert image.scale == pytest.approx(scale, rel=0.02)


def test_pixels_are_those_of_the_formats_own_libraries(shared):
    readers = {
        "nd2/cluster.nd2": need("nd2").imread,
        "lif/xz-example.lif": need("liffile").imread,
        "mrc/EMD-3001.map": need("mrcfile").read,
    }
    for name, reader in readers.items():
        assert np.array_equal(n2v.read(shared / "formats" / name, series=0), reader(shared / "formats" / name))


def assert_all_write_back(files, tmp_path):
    for image in (image for file in files for image in read_all(file, series="all")):
        n2v.write(tmp_path / "a.tif", image)
        back = n2v.read(tmp_path / "a.tif")
        assert (back.axes, back.scale) == (image.axes, pytest.approx(image.scale, rel=1e-4)), image.name
        assert np.array_equal(back, image, equal_nan=True), image.name


def test_every_real_file_reads_and_writes_back(shared, tmp_path):
    need("zarr", "nd2", "liffile", "mrcfile")
    sets = [shared / "formats/ome_tiff" / name for name in ("multifile_master", "prairie_tseries")]
    assert [len(find_files(folder)) for folder in sets] == [1, 1]
    files = [file for folder in (*(shared / "formats").iterdir(), *sets) for file in find_files(folder)]
    assert_all_write_back([file for file in files if file.suffix != ".czi"], tmp_path)  # not every Python reads CZI


def test_every_real_czi_file_reads_and_writes_back(shared, tmp_path):
    need_library_for("czi")
    assert_all_write_back(sorted(shared.glob("formats/*/*.czi")), tmp_path)


def test_a_real_gatan_file(shared):
    dm = need("ncempy.io.dm")
    image = n2v.read(shared / "more_formats/gatan.dm3")
    assert image.scale == pytest.approx({"Y": 2.48538e-4, "X": 2.48538e-4})
    assert np.array_equal(image, dm.dmReader(shared / "more_formats/gatan.dm3")["data"])


@pytest.mark.parametrize(
    ("name", "channel", "centre_x", "second_time"),
    [
        ("czi/tiles_z.czi", {"colour": "00FF00", "emission": 571}, -13951, None),
        ("czi/s_1_t_1_c_1_z_1.czi", {"exposure": 0.01}, None, None),
        ("nd2/cluster.nd2", {"colour": "78E90F", "excitation": 488, "emission": 525}, -26056.951, 11.086),
        ("lif/xz-example.lif", {"colour": "00FF00"}, None, 0.53),
    ],
)
def test_the_description_of_real_files(name, channel, centre_x, second_time, shared):
    need_library_for(name)
    image = n2v.read(shared / "formats" / name, series=0)
    assert image.metadata["channels"][0].items() >= channel.items()
    if centre_x is not None:
        assert image.metadata["origin"]["X"] + image.sizes["X"] / 2 * image.scale["X"] == pytest.approx(centre_x)
    if second_time is not None:
        assert image.metadata["times"][1] == pytest.approx(second_time, abs=1e-3)
