import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import assert_same, need, noisy, python, slow, thorough

import n2v
from n2v.cli.options import as_flag
from n2v.files import reserved
from n2v.network.learner import Learner

IMAGE = noisy((64, 64))[0]
QUICK = ("--steps", 2, "--set", "width=4", "--set", "depth=1")
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and limits")


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.thorough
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
    verdict, *responses = err[err.index("Verdict: ") :].splitlines()
    assert verdict.endswith(".")
    assert responses
    assert all(line.startswith("Channel ") and "keep" in line for line in responses)
    assert (result.axes, result.scale, result.channel_names) == ("TZCYX", pytest.approx(scale), ("a", "b"))
    assert np.array_equal(result, n2v.load("m.n2v").predict("in.tif").round().astype("u2"))
    assert result.metadata["n2v"]["settings"]["width"] == 4
    assert json.loads(cli("check", "in.tif", "out.ome.tif", "--json", "--report", "again.html")[1])["reasons"]
    assert "for 2 steps" in Path("again.html").read_text(encoding="utf-8")


def test_demo(cli):
    assert cli("demo", "--time", 0)[0] == 0
    assert n2v.read("n2v-demo/before_after.png").shape[1] > 500
    assert cli("demo", "--time", 0)[0] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["empty.tif"], "empty.tif: the file is empty"),
        (["cut.tif"], "cut.tif: truncated"),
        (["text.tif"], "text.tif: truncated, damaged or not an image"),
        (["notes.txt"], "notes.txt: not an image format"),
        (["absent.tif"], "absent.tif: no such file"),
        (["nan.tif"], "nan.tif: every pixel has the same value, is NaN or is masked"),
        (["good.tif", "--axes", "ZYX"], "good.tif: axes 'ZYX' name 3 axes"),
        (["good.tif", "-o", "nan.tif"], "nan.tif: already exists"),
        (["good.tif", "-o", "good.tif", "--overwrite"], "good.tif: this is also an input"),
        (["good.tif", "-o", "notes.txt/out.tif"], "out.tif: cannot be written"),
        (["good.tif", "-o", "out.jpg"], "out.jpg: cannot write this format"),
        (["good.tif", "-o", "out.png"], "out.png: PNG cannot hold float32"),
        (["good.tif", "--save-model", "notes.txt"], "notes.txt: already exists"),
        (["good.tif", "--report", "out.tif"], "out.tif: this is also another output"),
        (["good.tif", "-o", "out"], "out: cannot write this format"),
        (["good.tif", "--memory", "lots"], "memory must be"),
        (["good.tif", "--dtype", "text"], "dtype must be"),
        (["good.tif", "--set", "dept=2"], "did you mean 'depth'"),
        (["good.tif", "--set", "cls=1"], "there is no setting 'cls'"),
        (["good.tif", "--set", "patch=64x"], "patch cannot be"),
        (["good.tif", "--steps", 10**400], "steps must be at most"),
        (["good.tif", "--dtype", ","], "dtype must be"),
        (["good.tif", "--time", "30s1h"], "time must be"),
        (["good.tif", "-o", "."], "good.tif: this is also an input"),
        (["good.tif", "--save-model", "."], "holds another output"),
        (["good.tif", "--summary", "good.tif", "--overwrite"], "good.tif: this is also an input"),
        (["good.tif", "--validation", "nan.tif", "--report", "nan.tif", "--overwrite"], "this is also an input"),
    ],
)
def test_bad_input_gets_one_message_before_training(cli, monkeypatch, arguments, words):
    monkeypatch.setattr(Learner, "step", lambda *_, **__: pytest.fail("training began"))
    tifffile.imwrite("good.tif", IMAGE)
    tifffile.imwrite("nan.tif", IMAGE * np.nan)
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


@pytest.mark.parametrize("command", ["predict", thorough("denoise")])
def test_a_bad_file_does_not_stop_a_folder(cli, model_file, command):
    for name in ("a.tif", "a.png", "zellé 2.TIF"):
        n2v.write(Path("in") / name, IMAGE, dtype="u1")
    for name in ("bad.tif", "Thumbs.db", "._a.tif"):
        Path("in", name).write_text("junk")
    status, _, err = cli(*(["predict", model_file] if command == "predict" else ["denoise", *QUICK]), "in", "-o", "out")
    assert (status, names("out")) == (1, ["a_png.tif", "a_tif.tif", "zellé 2.TIF"])
    assert err.count("error: ") == err.count("bad.tif") == 1
    assert "1 of 4 images failed" in err


@pytest.mark.thorough
def test_denoise_trains_without_a_file_whose_pixels_are_bad(cli):
    n2v.write("in/a.tif", IMAGE)
    n2v.write("in/b.tif", np.where(IMAGE > 200, 1e300, np.float64(IMAGE)))
    status, _, err = cli("denoise", "in", "-o", "out", *QUICK)
    assert (status, names("out")) == (1, ["a.tif"])
    assert err.count("too large") == 1
    assert err.index("too large") < err.index("Training on")
    assert f"Verdict on {Path('out/a.tif')}: " in err


def test_an_output_in_the_way_stops_predict_before_it_writes(cli, model_file):
    n2v.write("in/a.tif", IMAGE)
    n2v.write("in/b.tif", IMAGE)
    n2v.write("out/b.tif", IMAGE)
    status, _, err = cli("predict", model_file, "in", "-o", "out")
    assert (status, names("out"), len(err.splitlines())) == (2, ["b.tif"], 1)
    assert "b.tif: already exists" in err


def test_predict_never_replaces_its_model(cli, model):
    n2v.write("in/a.tif", IMAGE)
    model.save("out/a.tif")
    status, _, err = cli("predict", "out/a.tif", "in", "-o", "out", "--overwrite")
    assert status == 2
    assert "this is also an input" in err


def test_help_loads_no_heavy_library():
    code = "import sys; from n2v.cli import main; main(['--help']); print(*sys.modules)"
    assert not {"numpy", "pydantic", "tensorflow"} & set(python(code).splitlines()[-1].split())


def test_series_all_writes_each(cli, model_file):
    with tifffile.TiffWriter("a.ome.tif") as tif:
        tif.write(IMAGE)
        tif.write(IMAGE[:40])
    assert cli("predict", model_file, "a.ome.tif", "-o", "out.tif")[0] == 2
    assert cli("predict", model_file, "a.ome.tif", "-o", "out", "--series", "all")[0] == 0
    assert [n2v.read(Path("out", name)).shape for name in names("out")] == [(64, 64), (40, 64)]


# Runs a command that signals itself once it has reported a step of training, or a block of a prediction.
# Its clock jumps an hour at each reading, so a checkpoint is due after every step.
SIGNALLED = """
import itertools, os, sys, time
import n2v.network.backend
from n2v.cli import main
from n2v.progress import Progress

ending, step, *arguments = sys.argv[1:]
hours = itertools.count()
time.monotonic = lambda: 3600.0 * next(hours)
create = Progress.__init__

def create_and_signal(event, **fields):
    create(event, **fields)
    if event.step >= int(step):
        Progress.__init__ = create
        os.kill(os.getpid(), int(ending))

Progress.__init__ = create_and_signal
sys.exit(main(arguments))
"""


def run_until(step, ending, arguments):
    """The exit status of a command that gets the signal ``ending`` at ``step``."""
    command = [sys.executable, "-c", SIGNALLED, str(int(ending)), str(step), *map(str, arguments)]
    return subprocess.run(command, timeout=200).returncode


@posix
@pytest.mark.parametrize("name", [slow("SIGINT"), thorough("SIGKILL")])
def test_interrupted_training_resumes(cli, name):
    tifffile.imwrite("a.tif", IMAGE)
    options = ["--steps", 20, "--seed", 0, "--set", "width=4", "--set", "depth=1"]
    arguments = ["train", "a.tif", "-o", "m.n2v", *options]
    status = run_until(5, signal.Signals[name], arguments)
    if name == "SIGINT":
        assert (status, names()) == (130, ["a.tif", "m.n2v", "m.n2v.checkpoint"])
        assert n2v.load("m.n2v").history[-1]["step"] == 5
    else:
        assert (status, names()) == (
            -signal.SIGKILL,
            [".m.n2v.checkpoint.lock", ".m.n2v.lock", "a.tif", "m.n2v.checkpoint"],
        )
    assert np.isfinite(n2v.load("m.n2v.checkpoint").predict(IMAGE)).all()
    assert cli(*arguments)[0] == 2
    status, _, err = cli(*arguments, "--resume")
    assert (status, names()) == (0, ["a.tif", "m.n2v"])
    assert re.search(r"Resuming from step [45]\.", err)  # a kill may come before its step's checkpoint
    assert cli("train", "a.tif", "-o", "unbroken.n2v", *options)[0] == 0
    assert_same(n2v.load("m.n2v").predict(IMAGE), n2v.load("unbroken.n2v").predict(IMAGE))


def test_resume_skips_only_what_this_model_finished(cli, model_file):
    for name in "ab":
        n2v.write(f"in/{name}.tif", IMAGE)
    cli("predict", model_file, "in", "-o", "out")
    Path("out/b.tif").unlink()
    status, _, err = cli("predict", model_file, "in", "-o", "out", "--resume")
    assert (status, "a.tif" in err, "b.tif" in err) == (0, False, True)
    assert err.splitlines()[0] == "Skipping 1 finished image(s)."
    assert cli("predict", model_file, "in", "-o", "out", "--resume", "--tta")[0] == 2


@pytest.mark.slow
@posix
def test_a_killed_prediction_keeps_its_zarr_blocks(cli, model, model_file):
    need("zarr")
    frame = noisy((256, 256))[0]
    n2v.write("a.tif", np.tile(frame, (24, 1, 1)), axes="TYX")
    arguments = ["predict", model_file, "a.tif", "-o", "b.zarr"]
    assert run_until(8, signal.SIGKILL, arguments) == -signal.SIGKILL
    assert not Path("b.zarr").exists()
    assert Path("b.zarr.partial/0/7").exists()
    assert not Path("b.zarr.partial/0/23").exists()
    os.utime("b.zarr.partial/0/0/0/0", (0, 0))  # writing the block again would give it a new time
    assert cli(*arguments, "--resume")[0] == 0
    assert Path("b.zarr/0/0/0/0").stat().st_mtime == 0
    assert_same(np.asarray(n2v.read("b.zarr")), np.tile(model.predict(frame), (24, 1, 1)))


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


def test_resuming_a_finished_training_with_other_images_or_steps_is_an_error(cli):
    n2v.write("a.tif", IMAGE)
    n2v.write("b.tif", noisy((64, 64), seed=1)[0])
    assert cli("train", "a.tif", "-o", "m.n2v", *QUICK)[0] == 0
    stored = Path("m.n2v").read_bytes()
    status, _, err = cli("train", "a.tif", "-o", "m.n2v", *QUICK, "--resume")
    assert (status, "nothing to resume" in err) == (0, True)
    for changed in (["b.tif", *QUICK], ["a.tif", *QUICK, "--steps", 3]):
        status, _, err = cli("train", *changed, "-o", "m.n2v", "--resume")
        assert (status, "that run had other" in err) == (2, True)
    assert (Path("m.n2v").read_bytes(), names()) == (stored, ["a.tif", "b.tif", "m.n2v"])


@pytest.mark.parametrize(("command", "output"), [("denoise", "b.tif"), ("train", "m.n2v")])
def test_a_second_run_is_refused_before_it_trains(cli, monkeypatch, command, output):
    n2v.write("a.tif", IMAGE)
    monkeypatch.delattr("n2v.network.learner.Learner.step")
    with reserved(Path(output)), ThreadPoolExecutor() as second:
        status, _, err = second.submit(cli, command, "a.tif", "-o", output, *QUICK).result()
    assert (status, "another run is writing it" in err) == (2, True)


def test_advice_names_flags_in_the_command_and_keywords_in_python(cli):
    tifffile.imwrite("a.tif", np.stack([IMAGE] * 5), photometric="minisblack", metadata=None)
    assert "--axes ZYX" in cli("inspect", "a.tif")[1]
    assert "axes='ZYX'" in str(n2v.inspect("a.tif"))


@pytest.mark.parametrize(
    ("option", "value", "flag"),
    [
        ("hot_pixels", False, "--set hot_pixels=false"),
        ("causal", True, "--causal"),
        ("time", 0, "--time 0"),
        ("only_channels", [0, 2], "--only-channels 0,2"),
        ("series", None, "--series"),
    ],
)
def test_an_option_is_spelt_as_it_is_typed(option, value, flag):
    assert as_flag(option, value) == flag
