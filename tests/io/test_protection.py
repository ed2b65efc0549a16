"""Raw data is never lost, by whatever name or wrapper it is reached."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, ignoring, need, noisy, untrained

import n2v
from n2v.cli import main

MOVIE = noisy((6, 56, 56), "TYX")[0]
pytestmark = ignoring("far from the training")


@pytest.fixture(scope="module")
def model():
    return untrained(depth=1)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def experiment(folder):
    """The same movie in a TIFF, in a Zarr group beside its labels, and in an OME-Zarr; and links to all of them."""
    zarr = need("zarr")
    n2v.write(folder / "raw/a.tif", MOVIE, axes="TYX")
    n2v.write(folder / "raw/b.ome.zarr", MOVIE, axes="TYX")
    group = zarr.open_group(folder / "raw/exp.zarr", mode="w")
    group.create_array("raw", data=MOVIE)
    group.create_array("labels", data=MOVIE > 150)
    zarr.open_group(folder / "raw/only.zarr", mode="w").create_array("raw", data=MOVIE)
    (folder / "link").symlink_to("raw")
    for name in ("a.tif", "b.ome.zarr", "exp.zarr", "only.zarr"):
        (folder / f"link_{name}").symlink_to(f"raw/{name}")
    os.link(folder / "raw/a.tif", folder / "hard_a.tif")


ROUTES = ["raw/", "link/", "link_", "raw/../raw/", "link/../link/"]
INSIDE = {"a.tif": "", "b.ome.zarr": "/0", "exp.zarr": "/raw", "only.zarr": "/raw"}
"""Each container, and the way to its array."""


def opened(path, form, mode, closing=None):
    """The pixels at ``path``, in one of the ways that a script holds them."""
    zarr, da = need("zarr"), need("dask.array")
    if form in ("path", "Image"):
        return path if form == "path" else n2v.read(path, axes="TYX")
    if form == "lazy Image":
        return da.from_array(n2v.read(path, axes="TYX").data, chunks=(1, -1, -1))
    array = tifffile.memmap(path, mode=mode) if path.endswith(".tif") else zarr.open_array(path, mode=mode)
    if form in ("store", "sequence", "method") and path.endswith(".tif"):
        if form == "method":
            tif = closing.enter_context(tifffile.TiffFile(path))
            return da.from_delayed(need("dask").delayed(tif.asarray)(), MOVIE.shape, "f4")
        store = closing.enter_context(tifffile.imread(path if form == "store" else [path, path], aszarr=True))
        return zarr.open(store, mode="r") if form == "store" else da.from_zarr(store)[0]
    if form == "view":
        return np.asarray(array)[::-1] if path.endswith(".tif") else da.from_zarr(array)[::-1] * 1
    if form == "delayed":
        reader = tifffile.imread if path.endswith(".tif") else zarr.load
        return da.from_delayed(need("dask").delayed(reader)(path), MOVIE.shape, "f4")
    return array


WAYS = given(
    container=st.sampled_from(list(INSIDE)),
    routes=st.tuples(st.sampled_from(ROUTES), st.sampled_from(ROUTES)),
    form=st.sampled_from(
        ["path", "Image", "lazy Image", "open array", "view", "delayed", "store", "sequence", "method"]
    ),
    output=st.sampled_from(["container", "child", "open array", "hard link"]),
    call=st.sampled_from(["predict", "write", "predict_files", "command"]),
)


def try_to_harm_the_input(model, tmp_path_factory, container, routes, form, output, call):
    experiment(folder := tmp_path_factory.mktemp("experiment"))
    source, target = (f"{folder}/{route}{container}" for route in routes)
    source += INSIDE[container]
    if output == "open array" and call == "predict":
        target = opened(target + INSIDE[container], "open array", "r+")
    elif output == "child":
        target += f"{INSIDE[container]}/inner.zarr"
    elif output == "hard link" and container == "a.tif":
        target = f"{folder}/hard_a.tif"
    model.save(folder / "m.n2v")
    before = contents(folder)
    if call == "command":
        assert main(["predict", f"{folder}/m.n2v", source, "-o", target, "--axes", "TYX", "--overwrite"]) == 2
    elif call == "predict_files":
        with suppress(n2v.N2VError):
            assert model.predict_files(source, target, axes="TYX", overwrite=True, progress=False)[0].error
    else:
        with pytest.raises(n2v.N2VError, match=r"input|more than one image"), ExitStack() as closing:
            if call == "predict":
                model.predict(opened(source, form, "r", closing), axes="TYX", out=target)
            else:
                n2v.write(target, opened(source, form, "r", closing), axes="TYX", dtype="uint8")
    assert contents(folder) == before


@pytest.mark.skipif(os.name == "nt", reason="links need special rights on Windows")
@pytest.mark.parametrize("examples", [40, pytest.param(200, marks=pytest.mark.slow)])
def test_no_way_of_naming_an_output_changes_the_input(model, tmp_path_factory, examples):
    settings(max_examples=examples)(WAYS(try_to_harm_the_input))(model, tmp_path_factory)


def test_outputs_beside_the_input_are_welcome(model, here):
    zarr, h5py = need("zarr"), need("h5py")
    expected = model.predict(MOVIE, axes="TYX")
    group = zarr.open_group("exp.zarr", mode="w")
    group.create_array("raw", data=MOVIE)
    halves = np.lib.format.open_memmap("both.npy", "w+", "f4", (2, *MOVIE.shape))
    halves[0] = MOVIE
    with h5py.File("both.h5", "w") as file:
        file["raw"] = MOVIE
        for source, out in (
            ("exp.zarr/raw", "exp.zarr/denoised.zarr"),
            (group["raw"], "beside.tif"),
            (group["raw"], None),
            (group["raw"], group.create_array("clean", shape=MOVIE.shape, dtype="f4")),
            (np.load("both.npy", mmap_mode="r")[0], halves[1]),
            (file["raw"], file.create_dataset("clean", MOVIE.shape, "f4")),
        ):
            assert_same(np.asarray(model.predict(source, axes="TYX", out=out)), expected)
        with pytest.raises(n2v.InputError, match="must not be the input"):
            model.predict(file["raw"], axes="TYX", out=file["raw"])


def test_one_array_in_memory_opened_twice_is_refused(model):
    zarr = need("zarr")
    zarr.create_array(store := zarr.storage.MemoryStore(), data=MOVIE)
    with pytest.raises(n2v.InputError, match="must not be the input"):
        model.predict(zarr.open_array(store, mode="r"), axes="TYX", out=zarr.open_array(store, mode="r+"))


def test_an_input_under_an_outputs_working_name_is_safe(model, here):
    need("zarr").create_array("a.zarr.partial", data=MOVIE)
    with pytest.raises(n2v.InputError, match="would replace the input"):
        model.predict("a.zarr.partial", axes="TYX", out="a.zarr")


def test_a_checkpoint_never_replaces_an_image(here):
    n2v.write("a.tif", MOVIE, axes="TYX")
    with pytest.raises(n2v.InputError, match="also an input"):
        n2v.train("a.tif", steps=1, checkpoint="a.tif")


@pytest.mark.parametrize("form", ["store", "sequence", "method"])
def test_a_tiff_that_is_open_through_zarr_or_dask_is_safe(model, here, form):
    n2v.write("a.tif", MOVIE, axes="TYX")
    with ExitStack() as closing, pytest.raises(n2v.InputError, match="also an input"):
        model.predict(opened("a.tif", form, "r", closing), axes="TYX", out="a.tif")


def test_a_report_never_replaces_an_image(here):
    n2v.write("a.tif", MOVIE, axes="TYX")
    with pytest.raises(n2v.InputError, match="this is an image"):
        n2v.inspect("a.tif").save_report("a.tif")


def test_a_result_does_not_join_the_folder_of_its_frames(model, here):
    for index, frame in enumerate(MOVIE):
        n2v.write(f"frames/t{index}.tif", frame)
    with pytest.raises(n2v.InputError, match="would become a part of it"):
        model.predict("frames", axes="TYX", out="frames/t9.tif")


def test_a_search_neither_replaces_a_raw_well_nor_takes_results_for_raw_data(model, here):
    for name in ("plate/f.tif", "plate/A01/f.tif", "plate/A02/f.tif"):
        n2v.write(name, MOVIE[0])
    options = {"recursive": True, "overwrite": True, "check": False, "progress": False}
    with pytest.raises(n2v.InputError, match=r"f\.tif, which is no result"):
        model.predict_files("plate", "plate/A01", **options)
    assert len(model.predict_files("plate", "plate/first", **options)) == 3
    with pytest.warns(n2v.N2VWarning, match="3 earlier result"):
        assert len(model.predict_files("plate", "plate/second", **options)) == 3
    assert len(model.predict_files("plate/first", "again", **options)) == 3


def test_a_stopped_acquisition_is_not_rewritten_without_its_last_planes(here):
    tifffile.imwrite("a.tif", MOVIE[:5], description="ImageJ=1.54\nimages=24\nchannels=2\nframes=12\n", metadata=None)
    with pytest.raises(n2v.InputError, match="also an input"):
        n2v.write("a.tif", n2v.read("a.tif"))


def test_a_file_may_be_rewritten_without_loss(here):
    n2v.write("a.tif", MOVIE, axes="TYX")
    n2v.write("a.tif", n2v.read("a.tif", axes="ZYX"))
    assert n2v.read("a.tif").axes == "ZYX"
    assert np.array_equal(n2v.read("a.tif"), MOVIE)


def xarray_of_zarr(chunks):
    xarray = need("xarray")
    xarray.DataArray(MOVIE, dims=("t", "y", "x"), name="raw").to_zarr("a.zarr", zarr_format=2)
    return xarray.open_zarr("a.zarr", chunks=chunks).raw[1:]


def zarr_in_a_wrapper():
    zarr = need("zarr")
    zarr.create_array(store := zarr.storage.LocalStore("a.zarr"), data=MOVIE)
    return zarr.open_array(zarr.storage.WrapperStore(store))


def dask_of_a_partial():
    need("zarr").create_array("a.zarr", data=MOVIE)
    load = need("dask").delayed(partial(need("zarr").load, store="a.zarr"))
    return need("dask.array").from_delayed(load(), MOVIE.shape, "f4").rechunk(2) + 1


@pytest.mark.parametrize(
    "wrapped",
    [lambda: xarray_of_zarr(None), lambda: xarray_of_zarr({}), zarr_in_a_wrapper, dask_of_a_partial],
    ids=["xarray", "xarray over Dask", "a wrapped store", "a partial call"],
)
def test_an_input_is_safe_under_its_wrappers(here, wrapped):
    with pytest.raises(n2v.InputError, match=r"also an input|would replace the input"):
        n2v.write("a.zarr", wrapped(), axes="TYX")
