"""An output appears whole or not at all, from one run at a time, whatever the disk does."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from support import assert_same, ignoring, need, noisy, untrained

import n2v
from n2v import files
from n2v.cli import main

MOVIE = noisy((6, 56, 56), "TYX")[0]
OTHER = noisy((6, 56, 56), "TYX", seed=1)[0]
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
    refuse_renames(monkeypatch, lambda _, target: target not in seen and not seen.add(target))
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


@pytest.mark.thorough
def test_a_busy_checkpoint_is_kept_and_the_training_ends(here, monkeypatch):
    refuse_renames(monkeypatch, lambda _, target: target.name == "a.n2v")
    with pytest.warns(n2v.N2VWarning, match=r"kept as a \(new 1\)\.n2v"):
        n2v.train(MOVIE[0], steps=1, checkpoint="a.n2v", config=n2v.Config(width=4, depth=1), progress=False)
    assert n2v.load("a (new 1).n2v").history[-1]["step"] == 1
