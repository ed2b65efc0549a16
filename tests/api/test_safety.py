"""Raw data is never lost, and no result is a mixture."""

import errno
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, ignoring, need, noisy, untrained

import n2v
from n2v import files
from n2v.cli import main

MOVIE = noisy((6, 56, 56), "TYX")[0]
OTHER = noisy((6, 56, 56), "TYX", seed=1)[0]
TWO_FRAMES = "1MB"  # the memory in which a batch has two frames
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


@pytest.mark.skipif(os.name == "nt", reason="links need special rights on Windows")
@settings(max_examples=200)
@given(
    container=st.sampled_from(list(INSIDE)),
    routes=st.tuples(st.sampled_from(ROUTES), st.sampled_from(ROUTES)),
    form=st.sampled_from(
        ["path", "Image", "lazy Image", "open array", "view", "delayed", "store", "sequence", "method"]
    ),
    output=st.sampled_from(["container", "child", "open array", "hard link"]),
    call=st.sampled_from(["predict", "write", "predict_files", "command"]),
)
def test_no_way_of_naming_an_output_changes_the_input(model, tmp_path_factory, container, routes, form, output, call):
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


def test_data_beside_a_pyramids_nested_levels_is_safe(here):
    pyramid = {"multiscales": [{"datasets": [{"path": "image/s0"}]}]}
    group = need("zarr").open_group("a.zarr", mode="w", attributes=pyramid)
    group.create_array("image/s0", data=MOVIE)
    files.check_output(Path("a.zarr"), overwrite=True)
    group.create_array("image/mask", data=MOVIE > 150)
    with pytest.raises(FileExistsError, match="more than one image"):
        n2v.write("a.zarr", MOVIE)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock")
def test_a_disk_without_locks_is_written_by_one_run_at_a_time(here, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with files.reserved(Path("a.tif")), ThreadPoolExecutor() as second:
        assert "another run" in str(second.submit(n2v.write, "a.tif", MOVIE).exception())
        n2v.write("a.tif", MOVIE)
    assert os.listdir() == ["a.tif"]


def test_a_file_may_be_rewritten_without_loss(here):
    n2v.write("a.tif", MOVIE, axes="TYX")
    n2v.write("a.tif", n2v.read("a.tif", axes="ZYX"))
    assert n2v.read("a.tif").axes == "ZYX"
    assert np.array_equal(n2v.read("a.tif"), MOVIE)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_is_replaced_only_if_it_is_one_image(model, here, version):
    zarr = need("zarr")
    group = zarr.open_group("plain.zarr", mode="w", zarr_format=version)
    group.create_array("a", data=OTHER)
    group.create_array("b", data=OTHER)
    pyramid = {"multiscales": [{"datasets": [{"path": "a"}, {"path": "b"}]}]}
    for name in ("pyramid.zarr", "labelled.zarr"):
        group = zarr.open_group(
            name, mode="w", zarr_format=version, attributes=pyramid if version == 2 else {"ome": pyramid}
        )
        group.create_array("a", data=OTHER)
        group.create_array("b", data=OTHER[:, ::2, ::2])
    group.create_group("labels").create_array("cells", data=OTHER > 150)
    for name in ("plain.zarr", "labelled.zarr"):
        before = contents(name)
        for action in (model.save, lambda path: model.predict(MOVIE, axes="TYX", out=path)):
            with pytest.raises(FileExistsError, match="more than one image"):
                action(name)
        assert contents(name) == before
    assert model.predict(MOVIE, axes="TYX", out="pyramid.zarr").shape == MOVIE.shape


def test_a_second_run_is_refused_while_the_first_lives_and_not_after_it_died(model, here):
    code = "import sys, pathlib, n2v.files\nwith n2v.files.atomic(pathlib.Path('a.tif')) as partial:\n"
    code += "    partial.write_text('first'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        with pytest.raises(n2v.FileError, match=r"a\.tif: another run is writing it"):
            model.predict(MOVIE, axes="TYX", out="a.tif")
        assert Path("a.tif.partial").read_text() == "first"
        first.kill()
    assert_same(np.asarray(model.predict(MOVIE, axes="TYX", out="a.tif")), model.predict(MOVIE, axes="TYX"))
    assert os.listdir() == ["a.tif"]


def test_threads_that_contend_for_an_output_never_share_it(here):
    holders, most = [], []

    def contend():
        for _ in range(100):
            with suppress(n2v.FileError), files.reserved(here / "a.tif"), files.atomic(here / "a.tif") as partial:
                holders.append(1)
                partial.write_text("x")
                most.append(len(holders))
                holders.pop()

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert set(most) == {1}


def interrupted(model, source, out):
    """Leave the first four frames of a Zarr output."""
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict(
            source,
            axes="TYX",
            out=out,
            memory=TWO_FRAMES,
            cancel=cancel,
            progress=lambda e: e.step >= 4 and cancel.set(),
        )


def rewrite_chunks(array):
    """As another program would: in place, so that the folders' own times stay."""
    times = {folder: folder.stat() for folder in (Path("a.zarr"), *Path("a.zarr").rglob("*")) if folder.is_dir()}
    array[:3] = OTHER[:3]
    for folder, status in times.items():
        os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("form", ["array", "path", "open array"])
def test_resuming_keeps_only_blocks_that_were_made_from_these_pixels(model, here, form):
    array = need("zarr").create_array("a.zarr", data=MOVIE, chunks=(1, 56, 56))
    source = {"array": lambda: array[:], "path": lambda: "a.zarr", "open array": lambda: array}[form]
    interrupted(model, source(), "out.zarr")
    rewrite_chunks(array)
    result = model.predict(source(), axes="TYX", out="out.zarr", memory=TWO_FRAMES, resume=True)
    assert_same(np.asarray(result), model.predict(array[:], axes="TYX"))


def test_resuming_does_not_repeat_finished_blocks(model, here):
    need("zarr")
    interrupted(model, MOVIE, "out.zarr")
    events = []
    result = model.predict(MOVIE, axes="TYX", out="out.zarr", memory=TWO_FRAMES, resume=True, progress=events.append)
    assert [event.step for event in events] == [6]
    assert_same(np.asarray(result), model.predict(MOVIE, axes="TYX"))


@pytest.mark.parametrize("stored_by", ["this release", "release 1"])
def test_a_resumed_batch_notices_rewritten_chunks(model, here, stored_by):
    array = need("zarr").create_array("a.zarr", data=MOVIE, chunks=(1, 56, 56))
    options = {"axes": "TYX", "resume": True, "check": False, "progress": False}
    model.predict_files("a.zarr", "out.zarr", **options)
    if stored_by == "release 1":
        attributes = json.loads(Path("out.zarr/.zattrs").read_text())
        del attributes["n2v"]["source_state"]
        Path("out.zarr/.zattrs").write_text(json.dumps(attributes))
    assert model.predict_files("a.zarr", "out.zarr", **options)[0].skipped
    rewrite_chunks(array)
    later = Path("out.zarr/.zattrs").stat().st_mtime + 60
    os.utime("a.zarr/c/0/0/0", (later, later))
    assert "was not made from this input" in str(model.predict_files("a.zarr", "out.zarr", **options)[0].error)


@pytest.mark.parametrize("form", ["plain.tif", "packed.tif", "a.zarr", "memmap"])
def test_an_input_that_is_rewritten_midway_gives_no_result(model, here, form):
    zarr = need("zarr")
    path = "plain.tif" if form == "memmap" else form

    def store(pixels):
        if form == "a.zarr":
            zarr.open_array(path, mode="a", shape=pixels.shape, chunks=(1, 56, 56), dtype="f4")[:] = pixels
        elif form == "memmap" and Path(path).exists():
            tifffile.memmap(path)[:] = pixels
        else:
            tifffile.imwrite(path, pixels, compression="zlib" if form == "packed.tif" else None)

    store(MOVIE)
    for file in (Path(path), *Path(path).rglob("*")):
        os.utime(file, (0, 0))  # written long ago, so that a coarse file clock cannot hide the change
    source = tifffile.memmap(path, mode="r") if form == "memmap" else path
    with pytest.raises(n2v.InputError, match="changed while"):
        model.predict(
            source, axes="TYX", out="out.tif", memory=TWO_FRAMES, progress=lambda e: e.step == 2 and store(OTHER)
        )
    assert os.listdir() == [path]


def test_a_folder_without_write_permission_is_tried_once(here, monkeypatch):
    def refuse(*_, **__):
        attempts.append(1)
        assert len(attempts) == 1, "on Windows this goes on for ever"
        raise PermissionError(13, "Permission denied")

    attempts = []
    with monkeypatch.context() as windows, pytest.raises(n2v.FileError, match="Permission denied"):
        windows.setattr(os, "open", refuse)
        windows.setattr(os, "access", lambda *_: True)  # as it says there, whatever the folder's rights are
        windows.setattr("tempfile._os", type("nt", (), {**vars(os), "name": "nt"}))
        files.check_output(here / "a.tif", overwrite=False)


def test_an_absent_drive_is_named():
    class OnAbsentDrive(PureWindowsPath):
        exists = is_dir = staticmethod(lambda: False)

        def absolute(self):
            return self

    with pytest.raises(n2v.FileError, match="there is no drive Q:"):
        files.check_output(OnAbsentDrive("Q:/results/a.tif"), overwrite=False)


def refuse_renames(monkeypatch, is_refused):
    """As Windows does while another program has either file open. Nothing waits."""

    def refusing(move):
        def attempt(source, target, **options):
            if is_refused(Path(source), Path(target)):
                raise PermissionError(errno.EACCES, "it is being used by another process")
            return move(source, target, **options)

        return attempt

    monkeypatch.setattr("time.sleep", lambda _: None)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


def summarise(model, name):
    n2v.write("in/a.tif", MOVIE[0])
    if main(["inspect", "in", "--summary", name, "--overwrite"]):
        raise n2v.FileError("the command failed")


def is_movie(path):
    return np.array_equal(n2v.read(path), MOVIE)


OUTPUTS = {  # how each is written, and how it is known to be whole
    "a.ome.tif": (lambda model, name: n2v.write(name, MOVIE, axes="TYX"), is_movie),
    "a.ome.zarr": (lambda model, name: n2v.write(name, MOVIE, axes="TYX"), is_movie),
    "a.zarr": (lambda model, name: model.predict(MOVIE, axes="TYX", out=name), lambda path: n2v.read(path)[5].all()),
    "a.n2v": (lambda model, name: model.save(name), n2v.load),
    "a.html": (lambda model, name: n2v.inspect(MOVIE[0]).save_report(name), lambda path: path.stat().st_size > 999),
    "a.csv": (summarise, lambda path: b"done" in path.read_bytes()),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_virus_scanner_only_delays_an_output(model, here, monkeypatch, name):
    need("zarr")
    write, is_whole = OUTPUTS[name]
    write(model, name)
    seen = set()
    refuse_renames(monkeypatch, lambda _, target: len(seen) < 6 and target not in seen and not seen.add(target))
    write(model, name)
    assert seen
    assert is_whole(Path(name))
    assert set(os.listdir()) <= {name, "in"}


@pytest.mark.parametrize("held", ["the old", "the new"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_that_stays_busy_is_kept_under_another_name(model, here, monkeypatch, capsys, name, held):
    need("zarr")
    write, is_whole = OUTPUTS[name]
    n2v.write(name, OTHER, axes="TYX") if name.endswith(".zarr") else Path(name).write_text("old")
    taken, kept = (Path(name.replace("a.", f"a (new {number}).", 1)) for number in (1, 2))
    taken.write_text("from an earlier run")
    before = contents(".")
    busy = name if held == "the old" else f"{name}.partial"
    refuse_renames(monkeypatch, lambda source, target: busy in (source.name, target.name))
    with pytest.raises(n2v.FileError) as error:
        write(model, name)
    assert f"kept as {kept}" in str(error.value) + capsys.readouterr().err
    assert is_whole(kept)
    assert before.items() <= contents(".").items()
    assert set(os.listdir()) <= {name, taken.name, kept.name, "in"}


def test_a_busy_checkpoint_is_kept_and_the_training_ends(here, monkeypatch):
    refuse_renames(monkeypatch, lambda _, target: target.name == "a.n2v")
    with pytest.warns(n2v.N2VWarning, match=r"kept as a \(new 1\)\.n2v"):
        n2v.train(MOVIE[0], steps=1, checkpoint="a.n2v", config=n2v.Config(width=4, depth=1), progress=False)
    assert n2v.load("a (new 1).n2v").history[-1]["step"] == 1


@pytest.mark.parametrize("where", ["another channel", "under the mask"])
def test_resuming_notices_pixels_that_pass_the_network_by(model, here, where):
    need("zarr")
    pixels = np.stack([MOVIE, OTHER], axis=1)
    mask = np.ones((56, 56), bool)
    mask[:9] = False
    options = {"axes": "TCYX", "only_channels": [0], "mask": mask, "memory": TWO_FRAMES}
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict(pixels, out="out.zarr", cancel=cancel, progress=lambda e: e.step >= 4 and cancel.set(), **options)
    pixels[np.s_[:, 1] if where == "another channel" else np.s_[:, 0, :9]] += 1000
    result = model.predict(pixels, out="out.zarr", resume=True, **options)
    assert_same(np.asarray(result), model.predict(pixels, **options))


def test_a_resumed_batch_notices_any_other_mask(model, here):
    array = need("zarr").create_array("labels.zarr", data=np.arange(56 * 56).reshape(56, 56))
    labels = need("dask.array").from_zarr(array)
    n2v.write("a.tif", MOVIE[0])
    with_nan = np.where(labels.compute() > 200, 1, np.nan)

    def skips(mask):
        options = {"resume": True, "overwrite": True, "check": False, "progress": False}
        return model.predict_files("a.tif", "out.tif", mask=mask, **options)[0].skipped

    masks = (labels > 100, labels > 100, labels > 200, np.ones((56, 56)), with_nan)
    assert list(map(skips, masks)) == [False, True, False, False, False]
