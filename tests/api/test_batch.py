"""Denoiser.predict_files. What the commands make of its records is in test_cli.py."""

import csv
import os
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import assert_same, noisy, thorough

import n2v
from n2v.results import write_summary

IMAGE = noisy((64, 64))[0]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_inputs(*names):
    for name in names:
        n2v.write(Path("in", name), IMAGE)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_each_image_gets_a_record_and_bad_ones_stop_nothing(model):
    write_inputs("a.tif", "e.tif")
    Path("in/b.tif").write_text("junk")
    n2v.write("in/c.tif", np.stack([IMAGE, IMAGE]), axes="CYX")
    n2v.write("in/d.tif", np.where(IMAGE > 200, 1e300, np.float64(IMAGE)))
    good, damaged, unsuited, too_large, last = model.predict_files("in", "out", progress=False)

    assert sorted(contents("out")) == ["a.tif", "e.tif"]
    found = n2v.check("in/a.tif", "out/a.tif")
    inspection = n2v.inspect("in/a.tif")
    assert good == n2v.FileResult(
        input=Path("in/a.tif"),
        output=Path("out/a.tif"),
        verdict=found.verdict,
        reasons=found.reasons,
        noise=[inspection.noise[0].sigma],
        warnings=[warning["message"] for warning in inspection.warnings],
    )
    assert_same(np.asarray(n2v.read(last.output)), model.predict(IMAGE))
    for result, words in ((damaged, "damaged"), (unsuited, "2 channel(s)"), (too_large, "too large")):
        assert isinstance(result.error, n2v.InputError)
        assert result.input.name in str(result.error)
        assert words in str(result.error)
        assert result.verdict is None


def test_refusals_are_reported_first_and_each_result_before_the_next_begins(model):
    write_inputs("a.tif", "b.tif")
    Path("in/c.tif").write_text("junk")
    reported = []

    def listen(result):
        reported.append((result.input.name, sorted(path.name for path in Path().glob("out/*"))))

    results = model.predict_files("in", "out", check=False, on_result=listen, progress=False)
    assert reported == [("c.tif", []), ("a.tif", ["a.tif"]), ("b.tif", ["a.tif", "b.tif"])]
    assert [result.verdict for result in results] == [None, None, None]


def test_a_failure_is_printed_if_nobody_listens(model, capsys):
    model.predict_files("absent.tif", "out.tif")
    assert "error: absent.tif: no such file" in capsys.readouterr().err


def test_an_existing_output_is_replaced_only_on_request(model):
    write_inputs("a.tif", "b.tif")
    Path("out").mkdir()
    Path("out/a.tif").write_text("mine")
    kept, written = model.predict_files("in", "out", progress=False)
    assert isinstance(kept.error, FileExistsError)
    assert written.error is None
    assert Path("out/a.tif").read_text() == "mine"
    model.predict_files("in", "out", overwrite=True, progress=False)
    assert n2v.read("out/a.tif").shape == IMAGE.shape


def test_an_output_never_replaces_an_input_or_another_output(model):
    write_inputs("a.tif", "p1/b.tif", "p2/b_tif.tif")
    n2v.write("in/p1/b.png", IMAGE, dtype="u1")  # so the result of b.tif is b_tif.tif
    before = Path("in/a.tif").read_bytes()
    inputs = ["in/a.tif", "in/p1", "in/p2"]
    onto_input, _, first, second = model.predict_files(inputs, "in", overwrite=True, progress=False)
    assert "also an input" in str(onto_input.error)
    assert first.error is None
    assert "also another output" in str(second.error)
    assert Path("in/a.tif").read_bytes() == before


def test_resume_skips_what_is_finished_and_still_judges_it(model):
    write_inputs("a.tif", "b.tif", "c.tif")
    first = model.predict_files("in", "out", progress=False)
    Path("out/b.tif").unlink()
    n2v.write("out/c.tif", IMAGE)
    inode = Path("out/a.tif").stat().st_ino
    finished, missing, foreign = model.predict_files("in", "out", resume=True, progress=False)
    assert (finished.skipped, finished.verdict) == (True, first[0].verdict)
    assert Path("out/a.tif").stat().st_ino == inode
    assert missing == first[1]
    assert "holds no record of how it was made" in str(foreign.error)
    results = model.predict_files("in", "out", resume=True, overwrite=True, progress=False)
    assert [result.skipped for result in results] == [True, True, False]
    assert results[2] == first[2]


@pytest.mark.parametrize("check", [False, True])
def test_cancelling_leaves_what_was_finished(model, check):
    write_inputs("a.tif", "b.tif")
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict_files("in", "out", check=check, cancel=cancel, on_result=lambda _: cancel.set(), progress=False)
    assert list(contents("out")) == ["a.tif"]


def test_cancelling_within_an_image_leaves_no_part_of_it(model):
    n2v.write("in/a.tif", np.tile(IMAGE, (200, 1, 1)), axes="TYX")
    cancel = threading.Event()
    with pytest.raises(n2v.CancelledError):
        model.predict_files("in", "out", cancel=cancel, progress=lambda _: cancel.set())
    assert contents("out") == {}


def test_each_series_has_its_own_record(model):
    with tifffile.TiffWriter("a.ome.tif") as tif:
        tif.write(IMAGE)
        tif.write(IMAGE[:40])
    results = model.predict_files("a.ome.tif", "out", series="all", check=False, progress=False)
    assert [result.series for result in results] == [0, 1]
    assert [result.output.name for result in results] == ["a_series0.ome.tif", "a_series1.ome.tif"]


@pytest.mark.parametrize(
    ("inputs", "out", "expected"),
    [
        ("in/a.tif", "b.tif", "b.tif"),
        (["in/a.tif"], "b.tif", "b.tif"),
        ("in/a.tif", "out/", "out/a.tif"),
        (["in/a.tif"], "out", "out/a.tif"),
        (["in", "in/a.tif"], Path("out"), "out/a.tif"),
    ],
)
def test_where_a_single_result_goes(model, inputs, out, expected):
    write_inputs("a.tif")
    (result,) = model.predict_files(inputs, out, check=False, progress=False)
    assert result.output == Path(expected)
    assert result.output.is_file()


@pytest.mark.parametrize(
    ("inputs", "out", "options", "words"),
    [
        ([], "out", {}, "no images were given"),
        (IMAGE, "out", {}, "must be paths"),
        (n2v.Image(IMAGE, "YX"), "out", {}, "must be paths"),
        ("in", "out.tif", {}, "must be a folder"),
        ("in", "in/a.tif/out", {}, "cannot be written"),
        ("in", "out", {"memory": "lots"}, "memory must be"),
    ],
)
def test_a_mistake_that_concerns_the_whole_batch_raises(model, inputs, out, options, words):
    write_inputs("a.tif", "b.tif")
    with pytest.raises(n2v.N2VError, match=words):
        model.predict_files(inputs, out, **options)
    assert [path.name for path in Path().iterdir()] == ["in"]


@pytest.mark.parametrize(
    "mask_folder", [thorough("SECRET"), "SECRET, run 10.30" if os.name == "nt" else "run: 10:30 /SECRET"]
)
def test_a_summary_and_a_report_name_files_from_the_common_folder_and_the_output_folder(model, tmp_path, mask_folder):
    write_inputs("p1/img/A/a.tif", "p2/img/A/a.tif")
    n2v.write("in/p1/img/A/b.tif", IMAGE[:40])
    n2v.write(mask := tmp_path / "in" / mask_folder / "m.tif", np.ones(IMAGE.shape, "u1"))
    for folders, below in ((["p1/img"], ["A/a.tif"]), (["p1/img", "p2/img"], ["p1/img/A/a.tif", "p2/img/A/a.tif"])):
        inputs, out = [tmp_path / "in" / folder for folder in folders], tmp_path / f"out{len(folders)}"
        results = model.predict_files(inputs, out, recursive=True, mask=mask, check=False, progress=False)
        write_summary(Path("a.csv"), results)
        n2v.check(results[0].input, results[0].output).save_report("a.html", results=results)
        table, page = (Path(name).read_text(encoding="utf-8-sig") for name in ("a.csv", "a.html"))
        done = [row for row in csv.DictReader(table.splitlines()) if row["status"] == "done"]
        assert [(Path(row["input"]), Path(row["output"])) for row in done] == [(Path(name),) * 2 for name in below]
        for text in (table, page):
            assert "m.tif" in text
            assert not any(name in text for name in ("SECRET", tmp_path.name))
