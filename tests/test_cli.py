import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import COMMAND, assert_same, need, noisy, wait_until

import n2v
from n2v.training.loop import Training

IMAGE = noisy((64, 64))[0]
QUICK = ("--steps", 2, "--set", "width=4", "--set", "depth=1")
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def test_denoise_keeps_metadata_and_ends_with_a_verdict(cli):
    scale = {"T": 3.0, "Z": 0.5, "Y": 0.1, "X": 0.1}
    data = noisy((2, 4, 2, 32, 32), "TZCYX")[0].astype("u2")
    n2v.write("in.tif", n2v.Image(data, "TZCYX", scale=scale, channel_names=("a", "b")))
    status, out, err = cli(
        "denoise",
        "in.tif",
        "-o",
        "out.ome.tif",
        "--save-model",
        "m.n2v",
        "--report",
        "r.html",
        "--dtype",
        "same",
        *QUICK,
    )
    result = n2v.read("out.ome.tif")
    assert (status, out) == (0, "")
    assert "Footprint: none" in err
    assert err.splitlines()[-1].startswith("Verdict: ")
    assert (result.axes, result.scale, result.channel_names) == ("TZCYX", pytest.approx(scale), ("a", "b"))
    assert np.array_equal(result, n2v.load("m.n2v").predict("in.tif").round().astype("u2"))
    assert result.metadata["n2v"]["settings"]["width"] == 4
    assert json.loads(cli("check", "in.tif", "out.ome.tif", "--json", "--report", "again.html")[1])["reasons"]
    assert "for 2 steps" in Path("again.html").read_text(encoding="utf-8")


def test_demo(cli):
    assert cli("demo", "--steps", 2)[0] == 0
    assert n2v.read("n2v-demo/before_after.png").shape[1] > 500
    assert cli("demo", "--steps", 2)[0] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["empty.tif"], "empty.tif: the file is empty"),
        (["cut.tif"], "cut.tif: truncated"),
        (["text.tif"], "text.tif: truncated, damaged or not an image"),
        (["notes.txt"], "notes.txt: not an image format"),
        (["absent.tif"], "absent.tif: no such file"),
        (["nan.tif"], "nan.tif: the image holds NaN"),
        (["good.tif", "--axes", "ZYX"], "good.tif: axes 'ZYX' name 3 axes"),
        (["good.tif", "-o", "nan.tif"], "nan.tif: already exists"),
        (["good.tif", "-o", "good.tif", "--overwrite"], "good.tif: this is also an input"),
        (["good.tif", "-o", "notes.txt/out.tif"], "out.tif: cannot be written"),
        (["good.tif", "-o", "out.jpg"], "out.jpg: cannot write this format"),
        (["good.tif", "-o", "out.png"], "out.png: PNG cannot hold float32"),
        (["good.tif", "--save-model", "notes.txt"], "notes.txt: already exists"),
        (["good.tif", "--memory", "lots"], "memory must be"),
        (["good.tif", "--dtype", "text"], "dtype must be"),
        (["good.tif", "--set", "dept=2"], "did you mean 'depth'"),
    ],
)
def test_bad_input_gets_one_message_before_training(cli, monkeypatch, arguments, words):
    monkeypatch.delattr(Training, "__call__")
    tifffile.imwrite("good.tif", IMAGE)
    tifffile.imwrite("nan.tif", np.where(IMAGE > 200, np.nan, IMAGE))
    for name, content in {
        "empty.tif": b"",
        "cut.tif": Path("good.tif").read_bytes()[:9000],
        "text.tif": b"hello",
        "notes.txt": b"hi",
    }.items():
        Path(name).write_bytes(content)
    before = {name: Path(name).read_bytes() for name in names()}
    status, _, err = cli("denoise", "-o", "out.tif", *arguments)
    assert (status, len(err.splitlines())) == (2, 1)
    assert words in err
    assert {name: Path(name).read_bytes() for name in names()} == before


def test_a_damaged_model_is_named(cli, model_file):
    tifffile.imwrite("a.tif", IMAGE)
    Path("m.n2v").write_bytes(model_file.read_bytes()[:5000])
    status, _, err = cli("predict", "m.n2v", "a.tif", "-o", "b.tif")
    assert status == 2
    assert "m.n2v: damaged" in err


@pytest.mark.parametrize("command", ["predict", "denoise"])
def test_a_bad_file_does_not_stop_a_folder(cli, model_file, command):
    for name in ("a.tif", "a.png", "zellé 2.TIF"):
        n2v.write(Path("in") / name, IMAGE, dtype="u1")
    for name in ("bad.tif", "Thumbs.db", "._a.tif"):
        Path("in", name).write_text("junk")
    status, _, err = cli(*(["predict", model_file] if command == "predict" else ["denoise", *QUICK]), "in", "-o", "out")
    assert (status, names("out")) == (1, ["a_png.tif", "a_tif.tif", "zellé 2.TIF"])
    assert "bad.tif" in err
    assert "1 of 4 images failed" in err


def test_series_all_writes_each(cli, model_file):
    with tifffile.TiffWriter("a.ome.tif") as tif:
        tif.write(IMAGE)
        tif.write(IMAGE[:40])
    assert cli("predict", model_file, "a.ome.tif", "-o", "out.tif")[0] == 2
    assert cli("predict", model_file, "a.ome.tif", "-o", "out", "--series", "all")[0] == 0
    assert [n2v.read(Path("out", name)).shape for name in names("out")] == [(64, 64), (40, 64)]


@posix
@pytest.mark.parametrize("ending", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_interrupted_training_resumes(cli, ending):
    tifffile.imwrite("a.tif", IMAGE)
    arguments = ["train", "a.tif", "-o", "m.n2v", "--time", "6s", "--set", "width=4"]
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        wait_until(Path("m.n2v.checkpoint").exists)
        process.send_signal(ending)
    assert Path("m.n2v").exists() == (ending == signal.SIGINT)
    assert n2v.load("m.n2v" if ending == signal.SIGINT else "m.n2v.checkpoint").predict(IMAGE).std() < IMAGE.std()
    assert cli(*arguments)[0] == 2
    status, _, err = cli(*arguments, "--resume")
    assert (status, names()) == (0, ["a.tif", "m.n2v"])
    assert "Resuming from step" in err


def test_resume_skips_only_what_this_model_finished(cli, model_file):
    for name in "ab":
        n2v.write(f"in/{name}.tif", IMAGE)
    cli("predict", model_file, "in", "-o", "out")
    Path("out/b.tif").unlink()
    status, _, err = cli("predict", model_file, "in", "-o", "out", "--resume")
    assert (status, "a.tif" in err, "b.tif" in err) == (0, False, True)
    assert cli("predict", model_file, "in", "-o", "out", "--resume", "--tta")[0] == 2


@posix
def test_a_killed_prediction_keeps_its_zarr_blocks(cli, model, model_file):
    need("zarr")
    stack = np.tile(noisy((256, 256))[0], (150, 1, 1))
    n2v.write("a.tif", stack, axes="TYX")
    arguments, partial = ["predict", str(model_file), "a.tif", "-o", "b.zarr"], Path("b.zarr.partial")
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        wait_until((partial / "0/8").exists)
        process.kill()
    assert not Path("b.zarr").exists()
    written = (partial / "0/0/0/0").stat().st_mtime_ns
    assert cli(*arguments, "--resume")[0] == 0
    assert Path("b.zarr/0/0/0/0").stat().st_mtime_ns == written
    assert_same(np.asarray(n2v.read("b.zarr")), np.tile(model.predict(stack[0]), (150, 1, 1)))


@posix
def test_a_disk_that_fills_up_leaves_no_half_file(cli, model_file):
    import resource

    n2v.write("in/large.tif", np.tile(IMAGE, (8, 8)))
    n2v.write("in/small.tif", IMAGE)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limit[1]))  # writes past this fail as on a full disk
    try:
        status, _, err = cli("predict", model_file, "in", "-o", "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert (status, names("out")) == (1, ["small.tif"])
    assert "large.tif: cannot be written" in err
    assert cli("predict", model_file, "in", "-o", "out", "--resume")[0] == 0
