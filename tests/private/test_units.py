"""Which images make one privacy unit, and when the user must say."""

import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import ignoring, need, noisy, unavailable

import n2v
from n2v.io.sources import as_images
from n2v.observing.corrected_stack import CorrectedStack
from n2v.privacy.units import units_of

need("dp_accounting")

IMAGES = noisy((5, 16, 16), "SYX")[0]
UNITS = ("image", "file", "folder")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(names):
    for name in names.split():
        n2v.write(name, IMAGES[0])
    return names.split()


def link(name, target):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    try:
        Path(name).symlink_to(Path(target).absolute(), target_is_directory=Path(target).is_dir())
    except OSError:
        unavailable("this user may not make links")


def units(sources, unit, **options):
    return units_of([CorrectedStack(image) for image in as_images(sources, **options)], unit)


def count(sources, unit, **options):
    return len(units(sources, unit, **options))


def assert_in_doubt(sources, cause, **options):
    with pytest.raises(n2v.InputError, match=f"privacy unit is in doubt: .*{cause}"):
        n2v.train(sources, time=0, privacy=n2v.Privacy(epsilon=1), progress=False, **options)


def test_the_units_are_images_files_or_folders():
    for name, axes in (("anna/a.ome.tif", "TYX"), ("anna/b.tif", "SYX"), ("ben/a.tif", "SYX")):
        n2v.write(name, IMAGES, axes=axes)
    assert [count(["anna", "ben", "ben/../anna/b.tif"], unit) for unit in (None, *UNITS)] == [11, 11, 3, 2]
    with pytest.raises(n2v.InputError, match="in no folder"):
        units(n2v.Image(IMAGES, "SYX"), "folder")


@pytest.mark.parametrize("axes", [None, "ZYX"])
def test_a_link_belongs_to_the_folder_that_holds_it(axes):
    for patient in ("anna", "ben"):
        for day in range(3):
            link(f"patients/{patient}/day{day}.tif", written(f"raw/day{day}/{patient}.tif")[0])
    found = units("patients", "folder", recursive=True, axes=axes)
    owners = [{"anna" in stack.image.name for stack, _ in unit} for unit in found]
    assert owners == [{True}, {False}]
    with pytest.raises(n2v.InputError, match="one file in two folders"):
        units(["patients", "raw"], "folder", recursive=True)


def test_linked_folders_lie_side_by_side_as_they_were_given():
    written("old/a/x.tif new/b/x.tif new/c/x.tif")
    link("flat/anna", "old/a")
    link("flat/ben", "new/b")
    assert count("flat", "folder", recursive=True) == 2
    link("deep/anna/monday", "new/b")
    link("deep/ben/monday", "new/c")
    with pytest.warns(n2v.N2VWarning, match="side by side"):
        units("deep", "folder", recursive=True)


def test_a_file_is_one_unit_however_it_is_reached():
    written("data/anna/scan.tif")
    link("data/alias", "data/anna")
    link("data/anna/soft.tif", "data/anna/scan.tif")
    os.link("data/anna/scan.tif", "data/anna/hard.tif")
    ways = ["data/anna", "data/alias", Path("data/anna/scan.tif").absolute(), "data/alias/../anna/scan.tif"]
    assert [count([*ways, n2v.read("data/anna/scan.tif")], unit) for unit in (None, *UNITS)] == [1] * 4


def test_a_folder_of_samples_counts_each_file_once():
    written("all/1.tif all/2.tif")
    link("all/3.tif", "all/1.tif")
    assert [count("all", unit, axes="SYX") for unit in (None, *UNITS)] == [2, 2, 2, 1]


def test_an_array_is_one_unit_however_often_it_is_given():
    assert [count([*IMAGES, IMAGES[0], IMAGES[1][:]], unit) for unit in (None, "image", "file")] == [5] * 3


def test_an_array_that_maps_a_file_has_no_known_folder():
    np.save("a.npy", IMAGES)
    planes = list(np.load("a.npy", mmap_mode="r"))
    assert_in_doubt(planes, "several series")
    assert [count(planes, unit) for unit in ("image", "file")] == [5, 1]
    with pytest.raises(n2v.InputError, match="Give the files' paths"):
        units(planes, "folder")


@pytest.mark.parametrize(
    "names",
    [
        "z000.tif z001.tif",
        "9.tif 10.tif",
        "anna_t001_z003.tif anna_t002_z001.tif",
        "Series001_z00_ch00.tif Series001_z00_ch01.tif",
        "r01c01f01p01-ch1sk1fk1fl1.tiff r01c01f01p02-ch1sk1fk1fl1.tiff",
        "img_channel000_position000_time000000000_z000.tif img_channel000_position000_time000000001_z000.tif",
        "plate_A01_s1_w1F3A2-BC.tif plate_A01_s2_w19E0D-77.tif",
        "anna_w1DAPI.tif anna_w2GFP.tif",
        "C1-anna.tif C2-anna.tif",
        "depth-1.5um.tif depth0um.tif",
        "2024-01-31T10.59.59.tif 2024-01-31T11.00.04.tif",
        "scan.tif Scan(2).tif",
        "anna.ome.tif anna.tif",
        "t1/scan.tif t2/scan.tif",
        "day1/anna.tif day2/anna.tif",
        "patient01_1.tif patient01_2.tif",
        "p01/slice1.tif p01/slice2.tif",
    ],
)
def test_files_that_are_named_like_parts_of_one_specimen_need_a_named_unit(names):
    first, second = written(f"{names} overview.tif")[:2]
    assert_in_doubt(".", "named like slices", recursive=True)
    assert_in_doubt([first, Path(second).absolute()], "named like slices")
    assert count([first, second], "image") == count([first, second], "file") == 2


@pytest.mark.parametrize(
    "names",
    [
        "anna.tif ben.tif",
        "01_anna.tif 02_ben.tif",
        "patient01.tif patient02.tif",
        "sub-01_t1.tif sub-02_t1.tif",
        "anna/z1.tif ben/z1.tif",
        "p01/scan.tif p02/scan.tif",
    ],
)
def test_files_of_different_patients_need_none(names):
    assert count(written(names), None) == 2


def test_numbered_files_need_none_as_one_volume_or_in_different_sizes():
    written("p01/z1.tif p01/z2.tif p02/z1.tif p02/z2.tif")
    assert count(".", None, recursive=True, axes="ZYX") == 2
    n2v.write("p01/z2.tif", IMAGES[0, :12])
    assert count("p01", None) == 2


@ignoring("not named")
def test_planes_along_an_unnamed_axis_need_a_named_unit():
    tifffile.imwrite("stack.tif", IMAGES, metadata=None)
    for source in (IMAGES, "stack.tif"):
        assert_in_doubt(source, "does not name its axes")
        assert [count(source, None, axes=axes) for axes in ("SYX", "ZYX", "TYX")] == [5, 1, 1]
        for unit in ("image", "file"):
            privacy = n2v.Privacy(epsilon=1, unit=unit)
            assert n2v.train(source, time=0, privacy=privacy, progress=False).privacy["unit"] == unit


def test_the_default_unit_reads_as_image_and_no_copy_makes_it_named():
    default = n2v.Privacy(epsilon=1)
    for privacy in (default, replace(default, epsilon=2), pickle.loads(pickle.dumps(default))):
        assert privacy.unit == "image"
        with pytest.raises(n2v.InputError, match="in doubt"):
            n2v.train(IMAGES, time=0, privacy=privacy, progress=False)


def test_several_series_of_a_file_need_a_named_unit():
    with tifffile.TiffWriter("slide.ome.tif") as file:
        for plane in IMAGES[:3]:
            file.write(plane)
    assert_in_doubt("slide.ome.tif", "several series", series="all")
    assert [count(["slide.ome.tif"] * 2, unit, series="all") for unit in UNITS] == [3, 1, 1]
    assert count("slide.ome.tif", None, series=1) == 1


def test_a_set_of_files_is_one_whichever_of_them_opened_it():
    first, second, shared = written("a.tif b.tif c.tif")
    images = [n2v.Image(n2v.read(name).data, "YX", metadata={"files": [name, shared]}) for name in (first, second)]
    assert [count(images, unit) for unit in (None, *UNITS)] == [1] * 4


def test_the_command_stops_until_the_unit_is_named(cli):
    written("anna/z1.tif anna/z2.tif")
    command = ("train", "anna", "-o", "m.n2v", "--epsilon", 5, "--time", 0)
    status, _, said = cli(*command)
    assert (status, "--privacy-unit" in said, Path("m.n2v").exists()) == (2, True, False)
    assert cli(*command, "--privacy-unit", "folder")[0] == 0
    assert n2v.load("m.n2v").privacy["unit"] == "folder"


@pytest.mark.parametrize(("unit", "offset"), [("file", 10**6), ("image", 0)])
def test_an_offset_is_never_found_across_units(unit, offset):
    planes = np.random.default_rng(0).poisson(20, (3, 32, 32)).astype("u4") + 10**6
    stack = CorrectedStack(n2v.Image(planes, "SYX"))
    assert stack.offsets == [10**6]
    units_of([stack], unit)
    assert np.array_equal(stack.read(0, stack.whole)[..., 0], planes[0] - offset)
