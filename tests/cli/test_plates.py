"""Trees of folders, folders of planes, summaries and SIGTERM, through the commands."""

import csv
import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from support import DATA, assert_same, ignoring, need, noisy, thorough

import n2v
from n2v.files import reserved
from n2v.io.folders import find_files
from n2v.network.learner import Learner
from n2v.prediction.predictor import Predictor

IMAGE = noisy((64, 64))[0]
TINY = ("--set", "width=4", "--set", "depth=1")
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals, links and file names")


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names):
    for seed, name in enumerate(names):
        n2v.write(name, noisy((64, 64), seed=seed)[0].clip(0, 255), dtype="u1")


def tree(folder="."):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def rows(path="s.csv"):
    assert Path(path).read_bytes().startswith(b"\xef\xbb\xbf")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(name):
    return [row[name] for row in rows()]


def signal_at_call(monkeypatch, owner, method, count, number):
    """Let this process get a signal during the ``count``-th call of a method."""
    original = getattr(owner, method)
    calls = []

    def signalling(*arguments, **options):
        calls.append(None)
        if len(calls) == count:
            signal.raise_signal(number)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, signalling)


@pytest.mark.thorough
def test_a_folder_of_slices_is_one_volume(cli):
    volume = noisy((8, 32, 32), "ZYX")[0]
    for z, plane in enumerate(volume):
        n2v.write(f"run.1/z{z + 5}.tif", plane)
    assert cli("train", "run.1", "--axes", "ZYX", "--steps", 1, *TINY, "-o", "m.n2v")[0] == 0
    model = n2v.load("m.n2v")
    assert model.axes == "ZYX"
    for out, result in (("out", "out/run.1.tif"), ("one.tif", "one.tif")):
        model.predict_files("run.1", out, axes="ZYX", check=False, progress=False)
        assert_same(np.asarray(n2v.read(result)), model.predict(volume, axes="ZYX"))
        assert cli("check", "run.1", out, "--axes", "ZYX")[0] == 0
    assert cli("check", "run.1", "run.1", "--axes", "ZYX")[1].startswith("bad: ")
    assert json.loads(cli("inspect", "run.1", "--axes", "ZYX", "--json")[1])["shape"] == [8, 32, 32]
    status, _, err = cli("predict", "m.n2v", "run.1", "--axes", "ZYX", "-o", "run.1")
    assert (status, len(tree("run.1"))) == (2, 8)
    assert "would become a part of it" in err


@ignoring("2 earlier result")
def test_each_leaf_folder_is_one_movie_and_its_result_is_no_input(model):
    write("in/A/1/t1.tif", "in/A/1/t2.tif", "in/B/t1.tif", "in/B/t2.tif", "in/B/t3.tif")
    options = {"axes": "TYX", "recursive": True, "resume": True, "check": False, "progress": False}
    for skipped in (False, True):
        results = model.predict_files("in", "in", **options)
        assert [(result.output.as_posix(), result.skipped) for result in results] == [
            ("in/A/1.tif", skipped),
            ("in/B.tif", skipped),
        ]
    assert n2v.read("in/B.tif").sizes["T"] == 3
    write("in/B/t4.tif")
    assert "not made from this input" in str(model.predict_files("in", "in", **options)[1].error)


@posix
def test_a_search_leaves_out_loops_zarr_images_hidden_folders_and_the_output():
    need("zarr")
    write("in/a.tif", "in/p/a.tif", "in/p/z.zarr", "in/p/z.zarr/x.tif", "in/.git/a.tif", "in/out/a.tif")
    write("far/a.tif", "beside.tif")
    for link, target in {"p/up": "..", "above": "..", "latest": "p", "loop": "loop", "q": "../far", "r": "q"}.items():
        Path("in", link).symlink_to(target)
    found = find_files(Path("in"), recursive=True, leaving_out=Path("in/out"))
    assert [path.as_posix() for path in found] == ["in/a.tif", "in/p/a.tif", "in/p/z.zarr", "in/q/a.tif"]


def test_denoise_mirrors_the_tree_and_check_pairs_it_again(cli):
    write("in/a.png", "in/a.tif", "in/p1/a.tif", "in/p2/deep/a.tif")
    Path("in/p1/bad.tif").write_text("junk")
    assert cli("denoise", "in", "--recursive", "-o", "in/out", "--summary", "s.csv", "--steps", 2, *TINY)[0] == 1
    assert tree("in/out") == ["a_png.tif", "a_tif.tif", "p1/a.tif", "p2/deep/a.tif"]
    assert column("status") == ["done", "done", "done", "failed", "done"]
    assert float(column("noise")[0]) == pytest.approx(15, rel=0.1)
    assert "bad.tif: truncated" in column("error")[3]

    status, out, _ = cli("check", "in", "in/out", "--recursive", "--json", "--summary", "again.csv")
    assert (status, rows("again.csv")) == (1, rows())
    assert [entry.get("verdict", "") for entry in json.loads(out)] == column("verdict")
    Path("in/out/p1/a.tif").unlink()
    assert "there is no result for it" in cli("check", "in", "in/out", "--recursive")[2]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [(["p1/a.tif", "p2/a.tif"], ["p1/a.tif", "p2/a.tif"]), (["p1/a.tif", "p2/b.tif"], ["a.tif", "b.tif"])],
)
def test_only_equal_names_keep_their_folders(model, inputs, expected):
    write(*inputs)
    model.predict_files(["p1", Path("p2").absolute()], "out", check=False, progress=False)
    assert tree("out") == expected


def test_a_batch_does_not_denoise_its_own_results(cli, model_file):
    write("d/a.png", "d/b.png")
    assert cli("predict", model_file, "d", "-o", "d")[0] == 0
    assert "already exists" in cli("predict", model_file, "d", "-o", "d")[2]
    for again in ("--overwrite", "--resume"):
        assert cli("predict", model_file, "d", "-o", "d", again)[0] == 0
        assert tree("d") == ["a.png", "a.tif", "b.png", "b.tif"]
    assert cli("predict", model_file, "d/a.tif", "-o", "d/twice.tif")[0] == 0
    assert cli("predict", model_file, "d", "-o", "other")[0] == 0
    assert len(tree("other")) == 5


def test_png_results_are_resumed(model):
    write("in/a.png")
    options = {"dtype": "same", "resume": True, "check": False, "progress": False}
    for skipped in (False, True):
        (result,) = model.predict_files("in", "out", **options)
        assert (result.output, result.skipped, result.error) == (Path("out/a.png"), skipped, None)


def test_an_output_that_another_run_holds_or_has_written_fails_alone(model):
    write("in/a.tif", "in/b.tif", "in/c.tif")
    results = []

    def second_run():
        model.predict_files("in", "out", check=False, progress=False, on_result=hear)

    def hear(result):
        results.append(result)
        Path("out/b.tif").write_text("theirs")

    with reserved(Path("out/a.tif")):
        thread = threading.Thread(target=second_run)
        thread.start()
        thread.join()
    locked, overtaken, written = results
    assert type(locked.error) is type(overtaken.error) is n2v.FileError
    assert (written.error, Path("out/b.tif").read_text()) == (None, "theirs")


def test_a_summary_has_skipped_images_and_the_warnings_of_each(cli):
    model_file = DATA / "release_2/models/2d.n2v"  # which cannot be told the noise, and so warns of another
    write("in/a.tif")
    arguments = ("predict", model_file, "in", "-o", "out", "--summary", "s.csv", "--resume")
    assert cli(*arguments)[0] == 0
    n2v.write("in/b.tif", n2v.sample("line_noise"))
    assert cli(*arguments)[0] == 0
    assert column("status") == ["skipped", "done"]
    assert all(column("verdict"))
    assert ["may be wrong" in warnings for warnings in column("warnings")] == [False, True]
    Path("s.csv").write_text("my own table")
    assert "s.csv: already exists" in cli(*arguments)[2]


@posix
def test_names_stay_text_in_a_summary(cli):
    folders = ["1-2", "1E5", "MARCH1", "TRUE"]
    files = ["=1+1.tif", "-a.tif", "+x.tif", "@x.tif", "\t=1.tif", 'a,"b".tif', "two\nlines.tif", "zellé.tif"]
    write(*(f"{folder}/z{z}.tif" for folder in folders for z in (0, 1)))
    for name in files:
        Path(name).write_text("junk")
    assert cli("inspect", ".", "--recursive", "--axes", "ZYX", "--summary", "s.csv")[0] == 1
    assert sorted(map(Path, column("input"))) == sorted(map(Path, folders + files))
    assert column("input")[-4:] == [f"./{folder}" for folder in folders]
    assert not any(cell.startswith(("=", "+", "-", "@", "\t")) for row in rows() for cell in row.values())


def test_one_file_has_a_summary_too(cli):
    write("a.tif")
    assert cli("inspect", "a.tif", "--summary", "s.csv")[1] == cli("inspect", "a.tif")[1]
    assert (column("input"), column("status")) == (["a.tif"], ["done"])
    assert cli("check", "a.tif", "absent.tif", "--summary", "s.csv", "--overwrite")[0] == 2
    assert column("status") == ["failed"]


@posix
@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "a.tif", "-o", "."],
        ["train", "loop.tif", "-o", "m.n2v"],
        ["train", "a.tif", "-o", "loop.tif/m.n2v", "--steps", 1],
        ["denoise", "loop.tif", "-o", "b.tif"],
        ["inspect", "loop.tif", "--report", "r.html"],
        ["inspect", ".", "--summary", "a.tif", "--overwrite"],
        ["inspect", ".", "--report", "r.html"],
        ["check", ".", "a.tif"],
    ],
)
def test_an_odd_path_gets_one_message(cli, arguments):
    write("a.tif")
    Path("loop.tif").symlink_to("loop.tif")
    status, _, err = cli(*arguments)
    assert (status, len(err.splitlines()), tree()) == (2, 1, ["a.tif"])


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_in_a_batch_leaves_whole_results_and_a_summary(cli, model_file, monkeypatch, name):
    write("in/a.tif", "in/b.tif", "in/c.tif")
    signal_at_call(monkeypatch, Predictor, "__call__", 2, signal.Signals[name])
    assert cli("predict", model_file, "in", "-o", "out", "--summary", "s.csv")[0] == 128 + signal.Signals[name]
    assert (tree("out"), column("status")) == (["a.tif"], ["done", "unfinished", "unfinished"])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@posix
@pytest.mark.parametrize(
    ("arguments", "kept"),
    [(["denoise", "-o", "b.tif", "--save-model"], []), (["train", "-o"], ["m.n2v.checkpoint"])],
)
def test_sigterm_keeps_the_training_and_ends_the_command(cli, monkeypatch, arguments, kept):
    write("a.tif")
    signal_at_call(monkeypatch, Learner, "step", 3, signal.SIGTERM)
    assert cli(*arguments, "m.n2v", "a.tif", "--steps", 50, *TINY)[0] == 143
    assert tree() == ["a.tif", "m.n2v", *kept]
    assert n2v.load("m.n2v").history[-1]["step"] == 3


@posix
def test_a_callers_handler_gets_sigterm_after_the_checkpoint(monkeypatch):
    saved_steps = []
    signal_at_call(monkeypatch, Learner, "step", 2, signal.SIGTERM)
    usual = signal.signal(signal.SIGTERM, lambda *_: saved_steps.append(n2v.load("c.n2v").history[-1]["step"]))
    try:
        n2v.train(IMAGE, steps=50, config=n2v.Config(width=4, depth=1), checkpoint="c.n2v", progress=False)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert saved_steps == [2]


@pytest.mark.parametrize("typed", ["absolute", thorough("upwards")])
def test_nothing_that_is_passed_on_names_a_folder_above_the_input(cli, tmp_path, monkeypatch, typed):
    write("Jane Doe/plate/p1/a.tif", "Jane Doe/plate/p2/b.tif")
    n2v.write("Jane Doe/plate/p2/rgb.tif", np.stack([IMAGE] * 3), axes="CYX")
    Path("Jane Doe/plate/p1/bad.tif").write_text("junk")
    n2v.write("Jane Doe/masks/m.tif", np.ones((64, 64), "u1"))
    n2v.train(tmp_path / "Jane Doe/plate/p1/a.tif", time=0, progress=False).save("m.n2v")
    Path("here").mkdir()
    monkeypatch.chdir("here")
    top = tmp_path / "Jane Doe" if typed == "absolute" else Path("../Jane Doe")
    batch = ("--recursive", "--mask", top / "masks/m.tif")
    cli("predict", "../m.n2v", top / "plate", "-o", top / "out", *batch, "--summary", "s.csv")
    cli("check", top / "plate", top / "out", *batch, "--report", "batch.html", "--summary", "check.csv")
    cli("check", top / "plate/p1/a.tif", top / "out/p1/a.tif", "--report", "one.html")
    cli("inspect", top / "plate/p1/a.tif", "--report", "noise.html", "--summary", "noise.csv")
    assert column("input") == [str(Path(name)) for name in ("p1/a.tif", "p1/bad.tif", "p2/b.tif", "p2/rgb.tif")]
    assert f"<td>{Path('p1/bad.tif')}: truncated" in Path("batch.html").read_text(encoding="utf-8")
    assert len(tree()) == 6
    for file in (*Path().iterdir(), top / "out/p1/a.tif", Path("../m.n2v")):
        assert not any(word.encode() in file.read_bytes() for word in ("Jane Doe", tmp_path.name)), file


def test_several_input_folders_keep_only_their_own_names(cli, tmp_path):
    write("Doe/left/a.tif", "Roe/right/b.tif")
    assert cli("inspect", tmp_path / "Doe/left", tmp_path / "Roe/right", "--summary", "s.csv")[0] == 0
    assert list(map(Path, column("input"))) == [Path("left/a.tif"), Path("right/b.tif")]


def test_predict_judges_one_file_and_leaves_a_batch_to_its_summary(cli, model_file):
    write("in/a.tif", "in/b.tif")
    assert "Verdict: " in cli("predict", model_file, "in/a.tif", "-o", "a.tif")[2]
    assert "Verdict" not in cli("predict", model_file, "in", "-o", "out")[2]


@pytest.mark.thorough
def test_test_signals_go_into_the_noisiest_image_of_a_batch(cli):
    for name, gain in (("a", 1), ("b", 5), ("c", 2)):
        n2v.write(f"in/{name}.tif", gain * IMAGE)
    err = cli("denoise", "in", "-o", "out", "--steps", "2", *TINY)[2]
    assert f"Test signals in the noisiest image, {Path('in/b.tif')}:" in err
