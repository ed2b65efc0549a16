"""The menu command in real ImageJ, from Debian's package. Keys are pressed by its `xdotool`."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

import numpy as np
import psutil
import pytest
import tifffile
from PIL import ImageGrab
from support import filmed, noisy, unavailable, untrained, wait_until

import n2v
from n2v.cli import main
from n2v.cli.fiji import macro_digest
from n2v.cli.fiji.session import RunFolder
from n2v.cli.fiji.worker import Dialog
from n2v.cli.fiji.worker import main as work

JAR = Path(os.environ.get("N2V_IMAGEJ", "/usr/share/java/ij.jar"))
INSTALLED = "Denoise_n2v.jar"
TITLE = '\\Clear "l\'été" [100%] & $HOME 細胞+.tif'

# `report` notes all that a user can see of the current image. `denoise` does so before and after the command.
LIBRARY = r"""
function text(encoded) {
    return "" + call("java.net.URLDecoder.decode", encoded, "UTF-8");
}
function note(file, key, value) {
    File.append(key + "=" + call("java.net.URLEncoder.encode", "" + value, "UTF-8"), getArgument() + file + ".txt");
}
function report(file) {
    note(file, "title", getTitle());
    note(file, "bits", bitDepth());
    note(file, "changes", is("changes"));
    note(file, "file", getInfo("image.directory") + getInfo("image.filename"));
    note(file, "selection", selectionType());
    note(file, "virtual", is("Virtual Stack"));
    note(file, "verdict", "" + Property.get("n2v.verdict"));
    getDimensions(width, height, channels, slices, frames);
    note(file, "sizes", "" + channels + " " + slices + " " + frames + " " + height + " " + width);
    Stack.getPosition(c, z, t);
    note(file, "position", "" + c + " " + z + " " + t);
    getVoxelSize(dx, dy, dz, unit);
    Stack.getUnits(ux, uy, uz, ut, uv);
    x = 5; y = 6; depth = 2;
    toScaled(x, y, depth);
    note(file, "scale", String.join(newArray(d2s(dx, 9), d2s(dy, 9), d2s(dz, 9), ux, uy, uz, uv)));
    note(file, "time", "" + d2s(Stack.getFrameInterval(), 9) + " " + ut + " " + Stack.getFrameRate());
    note(file, "place", String.join(newArray(d2s(x, 4), d2s(y, 4), d2s(depth, 4))));
    mode = "color";
    active = "";
    if (is("composite")) Stack.getDisplayMode(mode);
    if (mode == "composite") Stack.getActiveChannels(active);
    look = mode + " " + active;
    if (bitDepth() != 24) for (i = 1; i <= channels; i++) {
        if (channels > 1) Stack.setChannel(i);
        getMinAndMax(low, high);
        getLut(r, g, b);
        look = look + " " + d2s(low, 2) + " " + d2s(high, 2) + " " + String.join(Array.concat(r, g, b));
    }
    if (channels > 1) Stack.setChannel(c);
    note(file, "look", look);
    note(file, "mean", getValue("Mean"));
}
function denoise(name, options) {
    image = getImageID();
    report(name + "-before");
    run("Denoise (n2v)", options);
    left = getFileList(getArgument() + "tmp é'");
    note(name + "-result", "left", left.length);
    report(name + "-result");
    save(getArgument() + name + "-result.tif");
    selectImage(image);
    report(name + "-after");
    save(getArgument() + name + ".tif");
}
"""


def literal(text):
    return f'"" + text("{quote(str(text))}")'


class ImageJ:
    """An ImageJ with the command, a temporary folder and a screen of its own."""

    def __init__(self, folder, display):
        self.folder = folder
        self.temporary = folder / "tmp é'"
        self.temporary.mkdir()
        (folder / "plugins").mkdir()
        assert main(["fiji", str(folder)]) == 0
        self.environment = {**os.environ, "DISPLAY": display, "TMPDIR": str(self.temporary), "LC_ALL": "C.UTF-8"}

    @contextmanager
    def started(self, macro, mode, *flags):
        (self.folder / "test.ijm").write_text(macro + LIBRARY, "latin-1")
        java = ["java", "-XX:TieredStopAtLevel=1", f"-Duser.home={self.folder}", f"-Dplugins.dir={self.folder}", *flags]
        java += ["-cp", f"{JAR}{os.pathsep}{self.folder / 'plugins' / INSTALLED}" if flags else JAR]
        java += ["ij.ImageJ", "-port0", mode, self.folder / "test.ijm", f"{self.folder}/"]
        with subprocess.Popen(java, env=self.environment, stdout=subprocess.PIPE, encoding="utf-8") as process:
            try:
                yield process
            except BaseException:  # ImageJ reports a fault of a macro in a dialog, which waits for ever
                ImageGrab.grab(xdisplay=self.environment["DISPLAY"]).save(self.folder / "screen.png")
                raise
            finally:
                process.kill()

    def batch(self, macro, *flags):
        """What the macro prints."""
        with self.started(macro, "-batch", *flags) as process:
            return process.communicate(timeout=240)[0]

    def notes(self, name):
        lines = (self.folder / f"{name}.txt").read_text().splitlines()
        return {key: unquote(value.replace("+", " ")) for key, value in (line.split("=") for line in lines)}

    def xdotool(self, *arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=120).stdout

    def press(self, title, *keys):
        window = self.xdotool("search", "--sync", "--onlyvisible", "--name", title).split()[0]
        # With no window manager, only a click gives the focus. At this place there is no control.
        self.xdotool("sleep", 1, "mousemove", "--window", window, 60, 75, "click", 1)
        self.xdotool("sleep", 1, "key", "--delay", 200, *keys)

    def processes(self):
        """The supervisor and the worker, by their module."""
        found = (process for process in psutil.process_iter(["cmdline"]) if "-P" in (process.info["cmdline"] or ()))
        ours = (process for process in found if process.info["cmdline"][-1].startswith(str(self.temporary)))
        return {process.info["cmdline"][3].rpartition(".")[2]: process for process in ours}

    def is_tidy(self):
        return not any(self.temporary.iterdir()) and not self.processes()


@pytest.fixture(scope="module")
def display():
    if not (JAR.is_file() and all(map(shutil.which, ["java", "Xvfb", "xdotool"]))):
        unavailable("ImageJ, Xvfb or xdotool is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "1366x700x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def imagej(display, tmp_path):
    yield (imagej := ImageJ(tmp_path, display))
    if supervisor := imagej.processes().get("session"):  # of a test that has failed
        supervisor.terminate()


def write(path, shape, axes, dtype="uint16", offset=0):
    pixels = noisy(shape, axes)[0].clip(20, 255) + offset
    tifffile.imwrite(path, pixels.astype(dtype), imagej=True, metadata={"axes": axes})


def assert_like_its_image(imagej, name, same=("sizes", "position", "scale", "time", "place", "look")):
    before, after, result = (imagej.notes(f"{name}-{when}") for when in ("before", "after", "result"))
    assert after == before
    assert {key: result[key] for key in same} == {key: before[key] for key in same}
    assert (result["title"], result["left"]) == ("denoised_" + before["title"], "0")
    assert result["verdict"] in ("good", "doubtful", "bad")


def assert_like_the_command(imagej, name, *arguments, command=("denoise", "--time", "0")):
    """``name.tif`` is the user's image as ImageJ saved it afterwards."""
    image, expected, result = (imagej.folder / f"{name}{end}.tif" for end in ("", "-expected", "-result"))
    assert main([*map(str, command), str(image), "-o", str(expected), *arguments]) == 0
    found, wanted = (tifffile.imread(path).squeeze() for path in (result, expected))
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_a_stack_and_a_movie_get_the_commands_pixels_and_keep_their_look(imagej):
    write(imagej.folder / "raw stack.tif", (6, 2, 32, 40), "ZCYX")
    movie = filmed([(0, 0)] * 14, side=48)[0].astype("uint8")
    tifffile.imwrite(imagej.folder / "raw movie.tif", movie, imagej=True, metadata={"axes": "ZYX"})
    printed = imagej.batch(f"""
        open(getArgument() + "raw stack.tif");
        rename({literal(TITLE)});
        run("Properties...", "origin=3,4,1");
        setVoxelSize(107.3, 110.9, 350, "nm");
        Stack.setDisplayMode("color");
        Stack.setChannel(1); run("Magenta"); setMinAndMax(90, 230);
        Stack.setChannel(2); run("Fire"); setMinAndMax(20, 400);
        Stack.setSlice(3);
        setOption("Changes", true);
        denoise("stack", "time=0");

        run("TIFF Virtual Stack...", "open=[" + getArgument() + "raw movie.tif]");
        Stack.setFrameInterval(33.3); Stack.setTUnit("ms");
        makeOval(5, 5, 20, 20);
        denoise("movie", "time=0 stack=movie smooth causal");

        run("Denoise (n2v)", "time=0 model=[" + {literal("no such é.n2v")} + "]");
        print("went on");
    """)
    assert f"n2v: {TITLE}: a volume of 6 slices, 2 channels, 40 x 32 pixels.\n" in printed
    assert "n2v: raw movie.tif: a movie of 14 frames, 48 x 48 pixels.\n" in printed
    assert f"n2v: Verdict: {imagej.notes('stack-result')['verdict']}. " in printed
    assert "Nothing was denoised: " in printed and "no such é.n2v" in printed
    assert "went on" not in printed and "Exception" not in printed
    assert imagej.is_tidy()
    assert imagej.notes("stack-after")["changes"] == imagej.notes("movie-after")["virtual"] == "1"
    assert_like_its_image(imagej, "stack")
    assert_like_its_image(imagej, "movie")
    assert np.array_equal(
        tifffile.imread(imagej.folder / "stack.tif"), tifffile.imread(imagej.folder / "raw stack.tif")
    )
    assert_like_the_command(imagej, "stack")
    assert_like_the_command(imagej, "movie", "--axes", "TYX", "--smooth", "--causal")


CURVE = 'run("Calibrate...", "function=[{}] unit=[{}] text1=[0 100 200] text2=[{}]");'
KINDS = {
    "byte": ("YX", "uint8", 'run("Fire"); setOption("InvertY", true); run("Properties...", "origin=2,3 invert");'),
    "inverted": ("YX", "uint8", 'run("Invert LUT"); setMinAndMax(30, 220); setVoxelSize(2, 2, 1, "degree");'),
    "signed": ("YX", "int16", "setMinAndMax(-120, 60);"),
    "line": ("YX", "uint16", CURVE.format("Straight Line", "photons", "-50 0 50")),
    "curve": ("YX", "uint8", CURVE.format("2nd Degree Polynomial", "nM", "0 10 40")),
    "density": ("YX", "uint8", 'run("Calibrate...", "function=[Uncalibrated OD] unit=OD");'),
    "float": ("YX", "float32", 'run("Green"); setMinAndMax(-3.5, 170.25);'),
    "five": ("TZCYX", "uint8", 'Stack.setDisplayMode("composite"); Stack.setActiveChannels("01"); Stack.setFrame(2);'),
    "separate": ("TYX", "uint16", 'Stack.setFrameInterval(2); Stack.setTUnit("min"); setSlice(2);'),
    "48 bits": ("CYX", "uint16", 'Stack.setDisplayMode("grayscale"); Property.setSliceLabel("Red", 1);'),
    "channels": ("ZYX", "uint16", 'Stack.setDimensions(2, 2, 1); run("Cyan"); setMinAndMax(50, 250);'),
    "global": ("YX", "uint16", 'run("Set Scale...", "distance=3 known=1 unit=mm global");'),
    "rgb": ("CYX", "uint8", 'Stack.setDisplayMode("composite"); run("RGB Color");'),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image(imagej, kind):
    axes, dtype, preparation = KINDS[kind]
    sizes = {"T": 3, "Z": 4, "C": 3 if kind in ("rgb", "48 bits") else 2, "Y": 32, "X": 40}
    write(imagej.folder / "raw.tif", [sizes[axis] for axis in axes], axes, dtype, -180 if kind == "signed" else -20)
    imagej.batch(f'open(getArgument() + "raw.tif"); {preparation} denoise("a", "time=0 stack=[separate images]");')
    before, result = imagej.notes("a-before"), imagej.notes("a-result")
    if kind == "rgb":
        assert (before["bits"], result["sizes"]) == ("24", "3 1 1 32 40")
        assert result["look"].startswith("composite 111") and result["look"].count(" 0.00 255.00 ") == 3
        assert_like_its_image(imagej, "a", ["scale", "time", "place"])
    else:
        assert_like_its_image(imagej, "a")
        assert float(result["mean"]) == pytest.approx(float(before["mean"]), rel=0.1)  # calibrated, as ImageJ measures
    flags = {"curve": ["--dtype", "same"], "density": ["--dtype", "same"], "separate": ["--axes", "SYX"]}
    flags["channels"] = ["--axes", "SCYX"]
    assert_like_the_command(imagej, "a", *flags.get(kind, []))


@pytest.mark.slow
def test_a_model_is_trained_saved_and_used_again(imagej):
    model = imagej.folder / 'l\'été [1] smooth "a".n2v'
    write(imagej.folder / "raw.tif", (64, 64), "YX")
    printed = imagej.batch(f"""
        open(getArgument() + "raw.tif");
        denoise("trained", "time=3s save=[" + {literal(model)} + "]");
        denoise("applied", "time=auto model=[" + {literal(model)} + "] save=[" + getArgument() + "kept/]");
        run("Denoise (n2v)", "time=0 save=[" + {literal(model)} + "]");
    """)
    assert "n2v: Training" in printed
    assert f"Nothing was denoised: {model}: already exists.\n" in printed
    assert n2v.load(model).history == n2v.load(imagej.folder / "kept/raw-model-1.n2v").history != []
    assert_like_the_command(imagej, "applied", command=("predict", model))


@pytest.mark.slow
def test_a_model_that_sees_later_frames_is_not_passed_off_as_causal(imagej):
    untrained(time_context=1).save(imagej.folder / "a.n2v")
    printed = imagej.batch("""
        newImage("a", "8-bit random", 32, 32, 5);
        run("Denoise (n2v)", "stack=movie causal model=[" + getArgument() + "a.n2v]");
    """)
    assert "this model uses later frames" in printed


@pytest.mark.slow
def test_it_needs_no_screen(imagej):
    """Fiji has menus without a screen and ImageJ has none, so this starts the macro as a menu would."""
    write(imagej.folder / "raw.tif", (32, 40), "YX")
    macro = """
        call("ij.Macro.open", getArgument() + "raw.tif");
        call("ij.plugin.Macro_Runner.runMacroFromJar", "denoise_n2v.ijm", "time=0");
        save(getArgument() + "raw-result.tif");
    """
    assert "n2v: Verdict: " in imagej.batch(macro, "-Djava.awt.headless=true")
    assert_like_the_command(imagej, "raw")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preparation", "options", "words"),
    [
        ('newImage("a", "8-bit random", 32, 32, 1);', "time=soon", "got 'soon'"),
        ('newImage("a", "8-bit random", 32, 32, 1);', "smoth", "there is no option 'smoth'"),
        ('newImage("a", "8-bit black", 4000, 4000, 1);', "time=0", "the result needs 64 MB"),
    ],
)
def test_an_error_is_said_plainly_and_stops_the_calling_macro(imagej, preparation, options, words):
    printed = imagej.batch(f'{preparation} run("Denoise (n2v)", "{options}"); print("went on");', "-Xmx60m")
    assert printed.startswith("n2v: Nothing was denoised: ") and words in printed
    assert "went on" not in printed
    assert imagej.is_tidy()


def test_a_missing_image_and_a_missing_python_are_named(imagej, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", gone := str(imagej.folder / 'l\'été "x" \\n/python'))
        assert main(["fiji", str(imagej.folder)]) == 0
    printed = imagej.batch('run("Denoise (n2v)"); newImage("a", "8-bit", 32, 32, 1); run("Denoise (n2v)");')
    assert "there is no open image" in printed
    assert f"n2v does not start with {gone}. " in printed


@pytest.mark.slow
def test_windows_show_a_result_as_a_batch_has_it(imagej):
    write(imagej.folder / "raw.tif", (2, 32, 40), "CYX")
    macro = 'open(getArgument() + "raw.tif"); run("Fire"); denoise("a", "time=0"); note("log", "text", getInfo("log"));'
    with imagej.started(macro, "-macro"):
        wait_until((imagej.folder / "log.txt").exists)
        wait_until(lambda: "n2v: Verdict: " in imagej.notes("log").get("text", ""))
    assert_like_its_image(imagej, "a")


def test_the_dialog_is_recorded(imagej):
    tifffile.imwrite(imagej.folder / "raw.tif", filmed([(0, 0)] * 14, side=48)[0], photometric="minisblack")
    macro = """
        open(getArgument() + "raw.tif");
        run("Record...");
        doCommand("Denoise (n2v)");
        while (!isOpen("denoised_raw.tif")) wait(200);
        wait(3000);
        selectWindow("Recorder");
        note("recorder", "text", getInfo("window.contents"));
    """
    with imagej.started(macro, "-macro"):
        imagej.press(r"^Denoise \(n2v\)$", "0", "Tab", "Down", "Tab", "Tab", "space", "Return")
        wait_until((imagej.folder / "recorder.txt").exists)
        wait_until(imagej.is_tidy)
    recorded = [line for line in imagej.notes("recorder")["text"].splitlines() if not line.startswith("select")]
    assert recorded == ['run("Denoise (n2v)", "time=0 stack=movie causal model=[] save=[]");']


@pytest.mark.parametrize("how", ["Esc", pytest.param("kill", marks=pytest.mark.slow)])
def test_a_run_that_is_stopped_leaves_nothing_and_stops_the_calling_macro(imagej, how):
    macro = """
        newImage("a", "8-bit random", 64, 64, 1);
        run("Denoise (n2v)", "time=1h");
        note("went on", "images", nImages);
    """
    with imagej.started(macro, "-macro") as process:
        wait_until(lambda: "worker" in imagej.processes())
        if how == "Esc":
            imagej.press("^ImageJ$", "Escape")
        else:
            process.kill()
        wait_until(imagej.is_tidy, 30 if how == "Esc" else 200)  # the first is less than the supervisor's patience
        with pytest.raises(AssertionError, match="timed out"):
            wait_until((imagej.folder / "went on.txt").exists, 3)  # ImageJ takes 2 s to abort a macro


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "end", "words"), [("worker", "kill", "memory ran out"), ("session", "terminate", "ended from outside")]
)
def test_the_end_of_a_process_is_reported(imagej, module, end, words):
    with imagej.started('newImage("a", "8-bit random", 64, 64, 1); run("Denoise (n2v)", "time=1h");', "-batch") as java:
        wait_until(lambda: "worker" in imagej.processes())
        getattr(imagej.processes()[module], end)()
        assert words in java.communicate(timeout=120)[0]
    wait_until(imagej.is_tidy)


@pytest.mark.parametrize(
    ("plugins", "given"),
    [
        ("Fiji.app/plugins", "Fiji.app"),
        ("Fiji/plugins", "Fiji"),
        ("Fiji/plugins", "Fiji/Fiji.app"),
        ("l'été/plugins", "l'été/plugins"),
    ],
)
def test_it_installs_into_each_layout(cli, plugins, given):
    Path(plugins).mkdir(parents=True)
    Path(given).mkdir(exist_ok=True)
    assert [cli("fiji", given)[0] for _ in range(2)] == [0, 0]
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(plugins, INSTALLED)]
    with zipfile.ZipFile(Path(plugins, INSTALLED)) as jar:
        assert quote(sys.executable, safe="") in jar.read("denoise_n2v.ijm").decode("ascii")


@pytest.mark.parametrize(("given", "words"), [(".", "no folder 'plugins'"), ("absent", "no such folder")])
def test_another_folder_is_refused(cli, given, words):
    status, _, error = cli("fiji", given)
    assert status == 2 and words in error
    assert not any(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("", Dialog()),
        ("time=[] model=[] save=[] ", Dialog()),
        (
            "causal time=[2 min] stack=[separate images] ",
            Dialog(time="2 min", stack="separate images", causal=True),
        ),
        (r"model=[C:\a [1] smooth b\é.n2v] smooth", Dialog(model=r"C:\a [1] smooth b\é.n2v", smooth=True)),
        ("model=[a[b] save=[c d]", Dialog(model="a[b", save="c d")),
        ("model=[a] b] save=[]", Dialog(model="a] b")),
        ("model=a=b's.n2v save='c d'", Dialog(model="a=b's.n2v", save="c d")),
    ],
)
def test_options_are_read(text, options):
    assert Dialog.parse(text) == options


@pytest.mark.parametrize("text", ["smoth", "smooth=false", "time", "stack=film", "model=a b.n2v"])
def test_a_mistyped_option_is_an_error(text):
    with pytest.raises(n2v.InputError, match=r"no option|stack must be"):
        Dialog.parse(text)


@pytest.mark.parametrize(
    ("fields", "words"), [({"digest": "old"}, "n2v was updated"), ({"bytes": 10**18}, "no space left")]
)
def test_a_run_that_cannot_start_leaves_nothing(tmp_path, monkeypatch, fields, words):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(n2v.N2VError, match=words):
        RunFolder.start(urlencode({"digest": macro_digest(), "bytes": 1} | fields))
    assert not any(tmp_path.iterdir())


def worked_on(folder, pixels, options, **metadata):
    """The worker's last event, for an image as ImageJ saves it."""
    tifffile.imwrite(folder / "image.tif", pixels, imagej=True, resolution=(2, 4), metadata=metadata)
    (folder / "request.txt").write_text(urlencode({"title": "a", "calibrated": 0, "options": options}))
    work(str(folder))
    return unquote(RunFolder(folder).events.read_text().splitlines()[-1])


@pytest.mark.parametrize(
    ("axes", "units", "read_as"),
    [("YX", ("um", "sec"), "TX"), ("YX", ("sec", "um"), "XT"), ("ZYX", ("um", "sec"), "STX")],
)
def test_kymographs_come_back_as_they_lie(tmp_path, axes, units, read_as):
    pixels = noisy((3, 32, 40)[-len(axes) :], axes)[0].astype("float32")
    said = worked_on(tmp_path, pixels, "time=0 stack=volume", axes=axes, unit=units[0], yunit=units[1])
    assert "Verdict: " in said
    expected = n2v.denoise(pixels, axes=read_as, time=0, progress=False)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "result.tif"), expected, rtol=1e-5)


def test_causal_is_refused_for_a_movie_that_imagej_calls_slices(tmp_path):
    said = worked_on(tmp_path, filmed([(0, 0)] * 6, side=48)[0].astype("uint8"), "time=0 causal", axes="ZYX")
    assert said.startswith("error ") and "'Stack: movie'" in said
    assert not (tmp_path / "result.tif").exists()


def test_the_folder_goes_when_imagej_falls_silent(tmp_path):
    session = RunFolder(tmp_path / "run")
    session.folder.mkdir()
    session.image.write_bytes(b"half of an image")
    session.supervise(patience=2)
    assert not session.folder.exists()
