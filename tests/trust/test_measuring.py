"""``n2v.measure``, its command and its plots."""

import csv
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage, signal
from support import need, noisy

import n2v

LABELS = np.zeros((48, 56), np.uint16)
LABELS[4:12, 5:20] = 3
LABELS[30:44, 40:50] = 200
MOVIE = noisy((6, 2, 48, 56), "TCYX")
STILL = tuple(movie[0, 0] for movie in MOVIE)


def column(rows, key):
    return np.array([row[key] for row in rows])


def test_a_row_for_each_label_frame_and_channel():
    raw, truth = MOVIE
    image = n2v.Image(raw, "TCYX", scale={"T": 0.5}, channel_names=("GFP", "RFP"))
    rows = n2v.measure(image, truth, LABELS)
    places = [(frame, label, channel) for frame in range(6) for label in (3, 200) for channel in range(2)]
    for row, (frame, label, channel) in zip(rows, places, strict=True):
        inside = label == LABELS
        assert row == {
            "label": label,
            "frame": frame,
            "seconds": frame / 2,
            "channel": channel,
            "channel_name": image.channel_names[channel],
            "pixels": inside.sum(),
            "raw": pytest.approx(raw[frame, channel, inside].mean(dtype=float)),
            "raw_error": pytest.approx(15 / np.sqrt(inside.sum()), rel=0.15),
            "denoised": pytest.approx(truth[frame, channel, inside].mean(dtype=float)),
        }


def test_samples_and_any_order_of_axes():
    raw, truth = (movie.reshape(2, 3, 2, 48, 56).transpose(1, 3, 4, 0, 2) for movie in MOVIE)
    rows = n2v.measure(raw, truth, LABELS == 3, axes="TYXSC")
    assert [(row["label"], row["sample"], row["frame"]) for row in rows[::2]] == [(1, *at) for at in np.ndindex(2, 3)]
    assert column(rows, "raw") == pytest.approx(MOVIE[0][..., LABELS == 3].mean(axis=-1).ravel())


def test_labels_follow_tracks():
    raw, truth = MOVIE
    tracks = np.stack([np.roll(LABELS, 2 * frame, axis=0) for frame in range(6)])
    tracks[4:][tracks[4:] == 3] = 0
    rows = n2v.measure(raw, truth, tracks, axes="TCYX")
    assert [row["frame"] for row in rows if row["label"] == 3 and row["channel"] == 0] == [0, 1, 2, 3]
    for row in rows:
        assert row["raw"] == pytest.approx(
            raw[row["frame"], row["channel"], tracks[row["frame"]] == row["label"]].mean()
        )


def test_a_plane_of_labels_goes_through_all_slices():
    raw, truth = (movie[:, 0] for movie in MOVIE)
    rows = n2v.measure(raw, truth, LABELS, axes="ZYX")
    assert rows == n2v.measure(raw, truth, np.tile(LABELS, (6, 1, 1)), axes="ZYX")
    assert (rows[0]["pixels"], rows[0]["raw"]) == (6 * 120, pytest.approx(raw[:, LABELS == 3].mean()))


def palette_png(path):
    picture = PIL.Image.fromarray(LABELS.astype(np.uint8))
    picture.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    picture.save(path)


SAVED = {
    "palette.png": palette_png,
    "cellpose.png": lambda path: PIL.Image.fromarray(LABELS).save(path),
    "grey_as_rgba.png": lambda path: PIL.Image.fromarray(LABELS.astype(np.uint8)).convert("RGBA").save(path),
    "napari.tif": lambda path: tifffile.imwrite(path, LABELS.astype(np.int64), compression="zlib"),
    "fiji.tif": lambda path: tifffile.imwrite(path, LABELS, imagej=True, byteorder=">"),
    "floats.tif": lambda path: tifffile.imwrite(path, np.where(LABELS, LABELS, np.nan).astype("f4"), imagej=True),
    "one_frame.tif": lambda path: tifffile.imwrite(path, LABELS[None, None]),
}


@pytest.mark.parametrize("name", SAVED)
def test_labels_as_other_programs_save_them(name, tmp_path):
    SAVED[name](tmp_path / name)
    assert n2v.measure(*STILL, tmp_path / name) == n2v.measure(*STILL, LABELS)


def test_masked_labels_are_background():
    assert n2v.measure(*STILL, np.ma.masked_equal(np.where(LABELS, LABELS, 9), 9)) == n2v.measure(*STILL, LABELS)


def test_a_stack_of_labels_is_read_as_frames_and_not_as_channels():
    rows = n2v.measure(*(movie[:2] for movie in MOVIE), np.stack([LABELS == 3, 2 * (LABELS == 3)]), axes="TCYX")
    assert [(row["frame"], row["label"]) for row in rows] == [(0, 1), (0, 1), (1, 2), (1, 2)]


def test_huge_label_numbers_stay_exact():
    labels = np.where(LABELS, LABELS + np.uint64(2**63), 0)
    assert [row["label"] for row in n2v.measure(*STILL, labels)] == [2**63 + 3, 2**63 + 200]


def test_rows_are_matched_as_viewers_show_them(tmp_path):
    need("mrcfile").write(tmp_path / "a.mrc", STILL[0][::-1])
    tifffile.imwrite(tmp_path / "b.tif", STILL[1])
    tifffile.imwrite(tmp_path / "labels.tif", LABELS)
    rows = n2v.measure(tmp_path / "a.mrc", tmp_path / "b.tif", tmp_path / "labels.tif")
    for key, image in zip(("raw", "denoised"), STILL, strict=True):
        assert column(rows, key) == pytest.approx(ndimage.mean(image, LABELS, [3, 200]))


def test_what_was_not_measured_is_left_out():
    raw, truth = noisy((128, 128))
    labels = np.zeros(raw.shape, int)
    labels[10:20, 20:40], labels[50:60, :10], labels[80:90, 80:90] = 1, 2, 3
    expected = raw[10:20, 30:40].mean(), raw[82:89, 80:90].mean()
    raw[:, :30] = 0
    raw[80:82] = truth[80:82] = np.nan
    mask = np.ones(raw.shape, bool)
    mask[89] = False
    with pytest.warns(n2v.N2VWarning, match="padding"):
        rows = n2v.measure(raw, truth, labels, mask=mask)
    assert column(rows, "pixels").tolist() == [100, 0, 70]
    assert column(rows, "raw")[::2] == pytest.approx(expected)
    assert np.isnan([rows[1][key] for key in ("raw", "raw_error", "denoised")]).all()


def test_a_missing_tile_and_a_dropped_frame_are_left_out_but_a_saturated_frame_is_not():
    raw = np.random.default_rng(0).poisson(100, (3, 128, 128)).astype(np.uint8)
    raw[0, 40:80, 40:80], raw[1], raw[2] = 0, 0, 255
    with pytest.warns(n2v.N2VWarning, match="padding"):
        rows = n2v.measure(raw, raw, np.ones((128, 128), bool), axes="TYX")
    assert column(rows, "pixels").tolist() == [128**2 - 40**2, 0, 128**2]


@pytest.mark.parametrize("blur", [0.4, 0.6, 1])
@pytest.mark.parametrize(
    ("shape", "column_of_centre", "height"),
    [("disc", 80, 1e4), ("disc", 3, 1e4), ("rod", 80, 1e4), ("rod", 3, 3e3), ("disc", 80, -1e4)],
)
def test_a_clipped_cell_keeps_all_its_pixels(shape, column_of_centre, height, blur):
    y, x = np.indices((160, 160)) - np.reshape([80, column_of_centre], (2, 1, 1))
    cell = np.hypot(y, x) <= 10 if shape == "disc" else (abs(y) < 6) & (abs(x) < 40)
    light = np.maximum(100 + ndimage.gaussian_filter(height * cell, blur), 0)
    raw = np.minimum(np.random.default_rng(0).poisson(light), 255).astype(np.uint8)
    label = ndimage.binary_dilation(cell, iterations=3)
    (row,) = n2v.measure(raw, raw, label)
    assert (row["pixels"], row["raw"]) == (label.sum(), pytest.approx(raw[label].mean()))


@pytest.mark.parametrize("image", [np.zeros((48, 56), np.uint8), 10.0 * LABELS, 10**12 + STILL[0].astype(float)])
def test_means_are_exact_without_noise_and_on_an_offset(image):
    expected = ndimage.mean(image, LABELS, [3, 200])
    assert column(n2v.measure(image, image, LABELS), "raw") == pytest.approx(expected, abs=0.01, rel=0)


@pytest.mark.parametrize("shape", [(1, 40), (2, 2), (5, 9), (20, 20)])
def test_tiny_images(shape):
    raw = np.random.default_rng(0).normal(100, 5, shape)
    (row,) = n2v.measure(raw, raw, np.ones(shape, bool))
    assert row["raw"] == pytest.approx(raw.mean())


NOISES = {
    "camera": lambda rng, light: 100 + 2 * rng.poisson(light) + rng.normal(0, 3, light.shape),
    "few photons": lambda rng, light: rng.poisson(light / 50),
    "sparse pulses": lambda rng, light: signal.lfilter([1, 0.3], 1, rng.gamma(rng.poisson(light / 100), 60)),
    "scan line": lambda rng, light: signal.lfilter([1, 0.6, 0.3], 1, rng.poisson(light)),
    "smooth": lambda rng, light: ndimage.gaussian_filter(rng.poisson(light).astype(float), 1),
    "stripes": lambda rng, light: rng.poisson(light) + rng.normal(0, 10, (len(light), 1)),
}


@pytest.mark.parametrize("kind", NOISES)
def test_the_error_is_the_scatter_of_repeated_exposures(kind):
    """The cells have a texture of their own, and differ thirtyfold in brightness."""
    rng = np.random.default_rng(0)
    y, x = np.indices((240, 240))
    labels = (1 + 10 * (y // 24) + x // 24) * (np.hypot(y % 24 - 12, x % 24 - 12) < 6)
    numbers = np.arange(1, 101)
    texture = np.exp(2 * ndimage.gaussian_filter(rng.normal(size=y.shape), 1.5))
    peaks = np.append(0, rng.permutation(np.geomspace(10, 300, 100)))
    light = 5 + ndimage.gaussian_filter(peaks[labels] * texture, 1)
    scatter = np.std([ndimage.mean(NOISES[kind](rng, light), labels, numbers) for _ in range(30)], axis=0, ddof=1)
    raw = NOISES[kind](rng, light)
    ratios = column(n2v.measure(raw, raw, labels), "raw_error") / scatter
    for third in np.array_split(ratios[np.argsort(peaks[1:])], 3):
        assert np.sqrt(np.mean(third**2)) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(("axes", "shape"), [("SYX", ()), ("STYX", (2,)), ("SZYX", (3,))])
def test_each_sample_has_the_error_of_its_own_noise(axes, shape):
    """The wells differ in the noise's strength, and in whether neighbours share it. The last is blank."""
    white = np.random.default_rng(0).normal(size=(3, *shape, 128, 128))
    wells = 100 + np.stack([2 * white[0], 20 * white[1], 5 * (white[2] + np.roll(white[2], 1, -1)), 0 * white[0]])
    label = np.zeros((128, 128), bool)
    label[20:30, 20:30] = True
    rows = n2v.measure(wells, wells, label, axes=axes)
    for sample, expected in enumerate([0.2, 2, 0.05 * np.sqrt(380)]):
        errors = [row["raw_error"] for row in rows if row["sample"] == sample]
        assert np.mean(errors) == pytest.approx(expected / np.sqrt(3 if "Z" in axes else 1), rel=0.15)
    assert rows[-1]["raw"] == 100


def test_small_crops_of_two_gains_get_the_photon_noise_of_their_bright_cell():
    cell = np.hypot(*np.indices((32, 32)) - 16) <= 4
    light = 10 + ndimage.gaussian_filter(300.0 * cell, 1)
    gains = np.tile([1, 8], 60)
    crops = gains[:, None, None] * np.random.default_rng(0).poisson(light, (120, 32, 32))
    errors = column(n2v.measure(crops, crops, cell, axes="SYX"), "raw_error") / gains
    for own in (errors[::2], errors[1::2]):
        assert np.median(own) == pytest.approx(np.sqrt(light[cell].sum()) / cell.sum(), rel=0.2)


def test_noise_that_slices_share():
    white = np.random.default_rng(0).normal(0, 10, (17, 96, 96))
    raw = 100 + white[1:] + white[:-1]
    (row,) = n2v.measure(raw, raw, np.ones((96, 96), bool), axes="ZYX")
    assert row["raw_error"] == pytest.approx(10 * np.sqrt(15 * 4 + 2) / 16 / 96, rel=0.1)


def test_an_object_across_blocks_is_measured_as_one_within_a_block():
    raw = 100 + ndimage.uniform_filter1d(np.random.default_rng(0).normal(0, 10, (40, 2100)), 5)
    labels = np.zeros(raw.shape, int)
    labels[5:15, 1047:1053], labels[5:15, 500:506] = 1, 2
    raw[labels == 2] = raw[labels == 1]
    across, within = n2v.measure(raw, raw, labels)
    assert across == pytest.approx(within | {"label": 1})


def test_a_lazy_movie_is_never_read_whole():
    largest = []

    class Watched:
        shape, dtype = MOVIE[0].shape, MOVIE[0].dtype

        def __getitem__(self, key):
            largest.append(MOVIE[0][key].size)
            return MOVIE[0][key]

    lazy = need("dask.array").from_array(MOVIE[1], chunks=(2, 1, 20, 20))
    assert n2v.measure(Watched(), lazy, LABELS, axes="TCYX") == n2v.measure(*MOVIE, LABELS, axes="TCYX")
    assert max(largest) <= MOVIE[0][0].size


@pytest.mark.parametrize(
    ("denoised", "labels", "words"),
    [
        (STILL[1][1:], LABELS, "is not that of"),
        (STILL[1], LABELS.T, "does not fit"),
        (STILL[1], LABELS[:1], "does not fit"),
        (STILL[1], LABELS / 7, "whole numbers"),
        (STILL[1], np.where(LABELS, np.inf, 0), "whole numbers"),
        (STILL[1], 0 * LABELS, "no objects"),
        (STILL[1], np.dstack([LABELS, LABELS // 2, LABELS]), "coloured picture"),
        (STILL[1], None, "got None"),
        (np.where(LABELS == 3, np.nan, STILL[1]), LABELS, "NaN"),
    ],
)
def test_bad_input(denoised, labels, words):
    with pytest.raises(n2v.InputError, match=words):
        n2v.measure(STILL[0], denoised, labels)


@pytest.fixture
def files(cli):
    n2v.write("a.tif", n2v.Image(MOVIE[0], "TCYX", channel_names=("=1+1", '$\\µ$, "x"')))
    n2v.write("b.ome.tif", n2v.Image(MOVIE[1], "TCYX"))
    n2v.write("labels.tif", LABELS)
    return "a.tif", "b.ome.tif", "--labels", "labels.tif"


def test_the_command_writes_the_same_rows_and_names_stay_text(cli, files):
    assert cli("measure", *files, "-o", "m.csv", "--report", "r.html")[:2] == (0, "")
    with open("m.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row.pop("channel_name") for row in table] == ["'=1+1", '$\\µ$, "x"'] * 12
    rows = n2v.measure("a.tif", "b.ome.tif", "labels.tif")
    for written, row in zip(table, rows, strict=True):
        assert written == {key: str(value) for key, value in row.items() if key != "channel_name"}
    assert "Your objects" in Path("r.html").read_text(encoding="utf-8")


def test_the_command_loses_nothing(cli, files):
    Path("m.csv").write_text("mine")
    Path("link.csv").hardlink_to("labels.tif")
    tifffile.imwrite("late.tif", np.stack([LABELS] * 5 + [LABELS / 7]), photometric="minisblack")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for options, words in [
        (["-o", "m.csv"], "already exists"),
        (["-o", "labels.tif", "--overwrite"], ".csv"),
        (["-o", "link.csv", "--overwrite"], "input"),
        (["-o", "m.csv", "--overwrite", "--labels", "late.tif"], "whole numbers"),
    ]:
        status, _, err = cli("measure", *files, *options)
        assert (status, words in err) == (2, True), err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_report_of_a_still_plots_the_labels(cli):
    for name, image in zip(("a.tif", "b.tif", "labels.tif"), (*STILL, LABELS), strict=True):
        n2v.write(name, image)
    assert cli("check", "a.tif", "b.tif", "--labels", "labels.tif")[0] == 2
    assert cli("check", "a.tif", "b.tif", "--labels", "labels.tif", "--report", "r.html")[0] == 0
    assert "means of the labelled objects" in Path("r.html").read_text(encoding="utf-8")
    assert cli("measure", "a.tif", "b.tif", "--labels", "labels.tif", "-o", "m.csv")[0] == 0
    assert Path("m.csv").read_bytes().startswith(b"label,frame,channel,pixels,raw,raw_error,denoised\r\n3,0,0,120,")
