"""Files are closed when a call returns, and stay open during a loop."""

import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from image_support import pixels
from made_files import MAKERS
from support import need, unavailable, untrained, wait_until

import n2v
from n2v.cli import main
from n2v.io import open_files


def held(path):
    """Whether this process has the file open or mapped, either of which keeps Windows from moving it."""
    if not Path("/proc/self/fd").is_dir():
        unavailable("needs Linux, to list the open files")
    links = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
    return str(path.resolve()) in links or str(path.resolve()) in Path("/proc/self/maps").read_text()


def save_packed(path, planes=2):
    tifffile.imwrite(path, pixels(planes, 40, 40), compression="zlib")


ANY_FORMAT = {
    **MAKERS,
    "a.tif": save_packed,
    "a.png": lambda path: n2v.write(path, pixels(40, 40)),
    "a.jpg": lambda path: PIL.Image.fromarray(pixels(40, 40, dtype="u1")).save(path),
    "formats/nd2/cluster.nd2": None,
    "formats/lif/xz-example.lif": None,
    "formats/czi/*.czi": None,
}


@pytest.mark.filterwarnings("ignore::n2v.N2VWarning")
@pytest.mark.parametrize("name", ANY_FORMAT)
def test_no_format_stays_open_and_a_lazy_image_still_works(name, tmp_path, request):
    need("ncempy", "mrc", "mrcfile", "nd2", "liffile", "pylibCZIrw")
    if ANY_FORMAT[name]:
        ANY_FORMAT[name](path := tmp_path / name)
    else:
        path = min(request.getfixturevalue("shared").glob(name), key=lambda path: path.stat().st_size)
    image = n2v.read(path, series=0)
    assert not held(path)
    first = image[0]
    assert not held(path)
    with pytest.raises(n2v.InputError):
        n2v.read(path, series=99)
    assert not held(path)
    n2v.write(tmp_path / "copy.tif", image)
    assert not held(path)
    assert np.array_equal(np.asarray(image)[0], first)


def fail(event):
    raise n2v.InputError("the caller's own error")


CALLS = {
    "denoise": lambda path, model: n2v.denoise(path, time=0, progress=False),
    "train": lambda path, model: n2v.train(path.parent, time=0, progress=False),
    "predict": lambda path, model: model.predict(path, mask=path),
    "predict, failing": lambda path, model: model.predict(path, progress=fail),
    "predict_files": lambda path, model: model.predict_files(path, path.with_name("b.tif"), check=False),
    "response": lambda path, model: model.response(path),
    "inspect": lambda path, model: n2v.inspect(path),
    "report": lambda path, model: n2v.check(path, path).save_report(path.with_name("r.html")),
    "write, failing": lambda path, model: n2v.write(path.with_name("b.png"), path),
    "command": lambda path, model: main(["inspect", str(path.parent)]),
}


@pytest.mark.filterwarnings("ignore::n2v.N2VWarning")
@pytest.mark.parametrize("call", CALLS)
def test_no_call_leaves_its_input_open(call, tmp_path, few_test_signals):
    save_packed(path := tmp_path / "a.tif")
    with pytest.raises(n2v.InputError) if "failing" in call else nullcontext():
        CALLS[call](path, untrained(depth=1))
    assert not held(path)


def test_a_loop_over_a_lazy_image_does_not_reopen_it_for_each_plane(tmp_path, monkeypatch):
    save_packed(path := tmp_path / "a.tif", planes=100)
    image, opens, format_of = n2v.read(path), [], open_files.format_of
    monkeypatch.setattr(open_files, "format_of", lambda path: opens.append(path) or format_of(path))
    assert np.array_equal([image[index] for index in range(100)], pixels(100, 40, 40))
    assert 0 < len(opens) < 50
    wait_until(lambda: not held(path))
