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
    assert [count(["anna", "ben", "ben/../anna/b.tif"], unit) for unit in UNITS] == [11, 3, 2]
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
    assert [count([*IMAGES, IMAGES[0], IMAGES[1][:]], unit) for unit in ("image", "file")] == [5, 5]


def test_an_array_that_maps_a_file_has_no_known_folder():
    np.save("a.npy", IMAGES)
    planes = list(np.load("a.npy", mmap_mode="r"))
    assert_in_doubt(planes, "5 images")
    assert [count(planes, unit) for unit in ("image", "file")] == [5, 1]
    with pytest.raises(n2v.InputError, match="Give the files' paths"):
        units(planes, "folder")


@pytest.mark.parametrize("names", ["z000.tif z001.tif", "p07_DAPI.tif p07_GFP.tif", "p07/left.tif p07/right.tif"])
def test_several_files_need_a_named_unit_whatever_their_names_and_sizes(names):
    first, second = written(names)
    n2v.write(second, IMAGES[0, :12])
    assert_in_doubt(".", "2 images", recursive=True)
    assert count([first, second], "image") == count([first, second], "file") == 2


def test_numbered_files_need_none_as_one_volume():
    written("p01/z1.tif p01/z2.tif")
    assert count("p01", None, axes="ZYX") == 1


def test_several_arrays_need_a_named_unit_unless_each_was_made_an_image_of_its_own():
    copies = [plane.copy() for plane in IMAGES]
    for arrays in (list(IMAGES), copies, [n2v.Image(plane, "YX") for plane in IMAGES]):
        assert_in_doubt(arrays, "5 images")
    assert count([n2v.Image(plane, "YX") for plane in copies], None) == 5


@pytest.mark.parametrize("name", ["b.tif", "b.ome.tif", "b.ome.zarr", "b.st"])
def test_saving_does_not_turn_a_guess_or_a_tilt_series_into_independent_images(name):
    if not name.endswith(".tif"):
        need("zarr", "mrcfile")
    tifffile.imwrite("plain.tif", IMAGES, metadata=None)
    sources = [IMAGES, "plain.tif"]
    if name == "b.st":
        need("mrcfile").write("tilts.st", IMAGES)
        assert_in_doubt("tilts.st", "its planes")
        sources.append("tilts.st")
    for source in sources:
        n2v.write(name, source)
        assert_in_doubt(name, "its planes")
        assert count(name, None, axes="SYX") == 5
    n2v.write(name, IMAGES, axes="SYX")
    assert count(name, None) == 5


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
    assert_in_doubt("slide.ome.tif", "3 images", series="all")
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
