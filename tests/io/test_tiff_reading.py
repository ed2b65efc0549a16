"""TIFFs as acquisition programs leave them: stopped, split, appended, in sets, or damaged."""

import logging
import struct

import numpy as np
import pytest
import tifffile
from image_support import pixels
from support import need

import n2v
from n2v.io.folders import find_files
from n2v.io.formats.tiff.pixels import refusing_damage
from n2v.io.sources import read_all

OME = 'xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'


def notices(image):
    return [notice.code for notice in image.metadata.get("notices", ())]


def edit_description(path, old, new):
    text = tifffile.tiffcomment(path)
    assert old in text
    tifffile.tiffcomment(path, text.replace(old, new).encode())


@pytest.fixture
def logging_disabled():
    logging.disable(logging.CRITICAL)
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_half_zeroed_strip_is_refused_whatever_the_logging(in_parts, logging_disabled, tmp_path, monkeypatch):
    if in_parts:
        need("zarr")
        monkeypatch.setattr("n2v.io.formats.tiff.pixels.HUGE_PAGE_BYTES", 0)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels(256, 256), compression="lzw", rowsperstrip=64)
    assert np.array_equal(n2v.read(path), pixels(256, 256))
    with tifffile.TiffFile(path) as tif:
        offset, length = tif.pages[0].dataoffsets[1], tif.pages[0].databytecounts[1]
    content = bytearray(path.read_bytes())
    content[offset + length // 2 : offset + length] = bytes(length - length // 2)
    (tmp_path / "b.tif").write_bytes(content)
    with pytest.raises(n2v.InputError, match="damaged"):
        np.asarray(n2v.read(tmp_path / "b.tif"))


def test_an_unknown_log_message_means_damage(logging_disabled, tmp_path):
    logger = logging.getLogger("tifffile")
    with refusing_damage(tmp_path):
        logger.warning("<tifffile.TiffTag 305 @8> coercing invalid ASCII to bytes")
    with pytest.raises(n2v.InputError, match="something new"), refusing_damage(tmp_path):
        logger.warning("something new")
    assert not logger.isEnabledFor(logging.ERROR)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("key", "axes"), [("frames", "TCYX"), ("slices", "ZCYX")])
def test_an_imagej_header_that_claims_more_pages(key, axes, compression, tmp_path):
    header = f"ImageJ=1.54f\nimages=24\nchannels=2\n{key}=12\n"
    pages = pixels(11, 16, 16)
    tifffile.imwrite(tmp_path / "a.tif", pages, description=header, metadata=None, compression=compression)
    image = n2v.read(tmp_path / "a.tif")
    assert (image.axes, notices(image)) == (axes, ["incomplete"])
    assert np.array_equal(image, pages[:10].reshape(5, 2, 16, 16))


def test_a_stopped_ome_tiff_has_its_whole_time_points(tmp_path):
    movie = pixels(5, 2, 16, 16)
    tifffile.imwrite(tmp_path / "a.ome.tif", movie, metadata={"axes": "TCYX"})
    edit_description(tmp_path / "a.ome.tif", 'SizeT="5"', 'SizeT="8"')
    image = n2v.read(tmp_path / "a.ome.tif")
    assert np.array_equal(image, movie)
    assert "5 of the 8 time points" in image.metadata["notices"][0].facts
    edit_description(tmp_path / "a.ome.tif", 'PlaneCount="10"', 'PlaneCount="9"')
    assert np.array_equal(n2v.read(tmp_path / "a.ome.tif"), movie[:4])
    edit_description(tmp_path / "a.ome.tif", 'IFD="0"', 'IFD="0" FirstT="1"')
    with pytest.raises(n2v.InputError, match="planes are missing"):
        n2v.read(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_pages_written_one_by_one_are_a_stack_and_keep_their_numbers(compression, tmp_path):
    path = tmp_path / "a.tif"
    movie = pixels(6, 16, 16)
    with tifffile.TiffWriter(path) as writer:
        for frame in movie:
            writer.write(frame, compression=compression)
    assert np.array_equal(n2v.read(path, axes="TYX"), movie)
    assert n2v.read(path).metadata["series"] is None
    assert np.array_equal(n2v.read(path, series=4), movie[4])
    assert np.array_equal(read_all(path, series="all"), movie)
    assert n2v.inspect(path).shape == [6, 16, 16]
    with pytest.raises(n2v.InputError, match="from 0 to 5"):
        n2v.read(path, series=6)


def test_pages_that_differ_are_not_joined(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for name in ("raw", "mask"):
            writer.write(pixels(16, 16), metadata={"name": name})
    with pytest.raises(n2v.InputError, match="holds 2 images"):
        n2v.read(tmp_path / "a.tif")


@pytest.mark.parametrize("metadata", [{}, None])
def test_many_pages_are_sorted_without_tifffile_s_pairwise_search(metadata, tmp_path, monkeypatch):
    movie = pixels(300, 8, 8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for page in (*movie, pixels(5, 5)):
            writer.write(page, metadata=metadata)
    monkeypatch.delattr(tifffile.TiffFile, "series")
    assert np.array_equal(n2v.read(tmp_path / "a.tif", series=0), movie if metadata is None else movie[0])


def scanimage(path, pages, settings, first_frame=1):
    """A BigTIFF with ScanImage's header between the file's own and the first page."""
    text = "".join(f"SI.{key} = {value}\n" for key, value in {"VERSION_MAJOR": 2020, **settings}.items())
    header = struct.pack("<4I", 117637889, 4, len(text) + 1, 0) + text.encode() + b"\0"
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        writer.filehandle.write(header)
        for page in pages:
            writer.write(page, software=text, description=f"frameNumbers = {first_frame}", metadata=None)
    return n2v.read(path)


VOLUMES = {
    "hChannels.channelSave": "[1;2]",
    "hStackManager.framesPerSlice": 1,
    "hStackManager.numSlices": 3,
    "hStackManager.stackZStepSize": 5,
    "hRoiManager.scanVolumeRate": 4,
    "hFastZ.enable": "true",
}
FRAMES = pixels(24, 2, 8, 8)
PAGES = FRAMES.reshape(-1, 8, 8)


def test_scanimage_volumes(tmp_path):
    image = scanimage(tmp_path / "a.tif", PAGES, VOLUMES)
    assert (image.axes, image.scale, notices(image)) == ("TZCYX", {"T": 0.25, "Z": 5}, [])
    assert np.array_equal(image, FRAMES.reshape(8, 3, 2, 8, 8))


@pytest.mark.parametrize(
    "flyback",
    [
        {"hFastZ.discardFlybackFrames": "true", "hFastZ.numDiscardFlybackFrames": 1},
        {"hStackManager.numFramesPerVolume": 3, "hStackManager.numFramesPerVolumeWithFlyback": 4},
    ],
)
def test_scanimage_flyback_frames_are_left_out(flyback, tmp_path):
    image = scanimage(tmp_path / "a.tif", PAGES, VOLUMES | flyback)
    assert np.array_equal(image, FRAMES.reshape(6, 4, 2, 8, 8)[:, :3])


def test_scanimage_file_that_begins_inside_a_volume(tmp_path):
    image = scanimage(tmp_path / "a.tif", PAGES, VOLUMES, first_frame=101)
    assert notices(image) == ["partial"]
    assert np.array_equal(image, FRAMES[2:23].reshape(7, 3, 2, 8, 8))


def test_scanimage_slow_stack_with_several_frames_at_each_depth(tmp_path):
    slow = {"hFastZ.enable": "false", "hStackManager.framesPerSlice": 16, "hScan2D.logAverageFactor": 2}
    image = scanimage(tmp_path / "a.tif", PAGES, VOLUMES | slow)
    assert image.axes == "ZTCYX"
    assert np.array_equal(image, FRAMES.reshape(3, 8, 2, 8, 8))
    stopped = scanimage(tmp_path / "b.tif", PAGES[:40], VOLUMES | slow)
    assert np.array_equal(stopped, FRAMES[:16].reshape(2, 8, 2, 8, 8))


def test_scanimage_movie_with_fewer_frames_than_planned(tmp_path):
    image = scanimage(tmp_path / "a.tif", PAGES, {"hChannels.channelSave": "[1;2]", "hStackManager.framesPerSlice": 99})
    assert (image.axes, notices(image)) == ("TCYX", ["incomplete"])
    assert np.array_equal(image, FRAMES)


def micromanager(path, frames, summary, description=""):
    """A stack of two channels as Micro-Manager lays it out: 13 tags before each plane, and an index of the planes."""
    summary = {"MicroManagerVersion": "2.0", "Channels": 2, "Slices": 1, "Positions": 1, **summary}
    text = repr(summary).replace("'", '"').encode().ljust(400)
    notes = description.encode().ljust(8) + b"\0"
    notes_at = 40 + len(text)
    body = bytearray(text + notes + bytes(len(notes) % 2))
    first = 40 + len(body)
    index = b""
    for number, plane in enumerate(frames):
        start = 40 + len(body)
        values = {256: 8, 257: 8, 258: 16, 259: 1, 262: 1, 273: start + 162, 277: 1, 278: 8, 279: 128, 284: 1, 296: 1}
        tags = [(code, 4, 1, value) for code, value in values.items()]
        tags += [(270, 2, len(notes), notes_at), (51123, 2, len(text) + 1, 40)]
        following = 0 if number == len(frames) - 1 else start + 162 + plane.nbytes
        body += struct.pack("<H", 13) + b"".join(struct.pack("<HHII", *tag) for tag in sorted(tags))
        body += struct.pack("<I", following) + plane.tobytes()
        index += struct.pack("<5I", number % 2, 0, number // 2, 0, start)
    header = struct.pack("<2sH9I", b"II", 42, first, 54773648, 40 + len(body), 483765892, 0, 99384722, 0, 2355492, 400)
    path.write_bytes(header + body + struct.pack("<II", 3453623, len(frames)) + index)
    return n2v.read(path)


@pytest.mark.parametrize("planes", [6, 7])
def test_a_stopped_micromanager_stack_has_its_whole_time_points(planes, tmp_path):
    image = micromanager(tmp_path / "a_MMStack.ome.tif", PAGES[:planes], {"Frames": 10, "ChNames": ["a", "b"]})
    assert (image.axes, image.channel_names, notices(image)) == ("TCYX", ("a", "b"), ["incomplete"])
    assert np.array_equal(image, FRAMES[:3])


def test_a_step_that_the_ome_xml_lacks_comes_from_micromanager_s_summary(tmp_path):
    xml = (
        f'<?xml version="1.0"?><OME {OME}><Image><Pixels Type="uint16" DimensionOrder="XYCZT" SizeX="8" SizeY="8" '
        'SizeZ="1" SizeC="2" SizeT="3" PhysicalSizeX="0.2" PhysicalSizeY="0.2"><TiffData/></Pixels></Image></OME>'
    )
    image = micromanager(tmp_path / "a.ome.tif", PAGES[:6], {"PixelSize_um": 9, "Interval_ms": 500}, xml)
    assert image.scale == {"T": 0.5, "Y": 0.2, "X": 0.2}


def test_ndtiff_has_its_channel_names_in_the_index(tmp_path):
    path = tmp_path / "a_NDTiffStack.tif"
    with tifffile.TiffWriter(path) as writer:
        writer.filehandle.write(struct.pack("<5I", 483729, 3, 2, 2355492, 2) + b"{}")
        for page in PAGES[:4]:
            writer.write(page, metadata=None, extratags=[(51123, "s", 0, '{"Camera": "a"}', False)])
    index = b""
    with tifffile.TiffFile(path) as tif:
        for number, page in enumerate(tif.pages):
            for text in (f'{{"time": {number // 2}, "channel": "{("GFP", "DAPI")[number % 2]}"}}', path.name):
                index += struct.pack("<I", len(text)) + text.encode()
            index += struct.pack("<8I", page.dataoffsets[0], 8, 8, 1, 0, 0, 0, 0)
    (tmp_path / "NDTiff.index").write_bytes(index)
    image = n2v.read(path)
    assert (image.axes, image.channel_names) == ("TCYX", ("GFP", "DAPI"))
    assert np.array_equal(image, FRAMES[:2])


def companion_set(folder, images):
    """One file for each plane of each image, described in ``set.companion.ome``."""
    elements = ""
    for number, image in enumerate(images):
        parts = ""
        for z, plane in enumerate(image):
            name = f"i{number}z{z}.ome.tif"
            pointer = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'
            text = f'<?xml version="1.0"?><OME {OME} UUID="urn:uuid:{name}">{pointer}</OME>'
            tifffile.imwrite(folder / name, plane, description=text, metadata=None, ome=False)
            parts += f'<TiffData FirstZ="{z}" IFD="0"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        elements += (
            '<Image><Pixels Type="uint16" DimensionOrder="XYZCT" SizeX="8" SizeY="8" SizeC="1" SizeT="1" '
            f'SizeZ="{len(image)}" PhysicalSizeX="0.2">{parts}</Pixels></Image>'
        )
    (folder / "set.companion.ome").write_text(f'<OME {OME} UUID="urn:uuid:set">{elements}</OME>')


def test_a_set_with_a_companion_file_is_one_volume(tmp_path):
    companion_set(tmp_path, [PAGES[:3]])
    for name in ("i0z1.ome.tif", "set.companion.ome"):
        image = n2v.read(tmp_path / name)
        assert (image.axes, image.scale) == ("ZYX", {"X": 0.2})
        assert np.array_equal(image, PAGES[:3])
        assert image.metadata["files"] == sorted(str(path.resolve()) for path in tmp_path.iterdir())
    assert len(find_files(tmp_path)) == 1


def test_each_image_of_a_set_is_read_from_its_own_file(tmp_path):
    companion_set(tmp_path, FRAMES[:3, :1])
    assert np.array_equal(read_all(tmp_path / "i0z0.ome.tif", series="all"), FRAMES[:3, 0])
    assert len(find_files(tmp_path)) == 1


def test_a_set_with_a_file_absent(tmp_path):
    companion_set(tmp_path, [PAGES[:3]])
    (tmp_path / "i0z2.ome.tif").unlink()
    with pytest.raises(n2v.InputError, match=r"i0z2\.ome\.tif"):
        n2v.read(tmp_path / "i0z0.ome.tif")
    (tmp_path / "set.companion.ome").unlink()
    assert notices(n2v.read(tmp_path / "i0z0.ome.tif")) == ["set"]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_pages_beyond_the_header_get_a_notice(dialect, compression, tmp_path):
    path = tmp_path / "a.tif"
    movie = pixels(4, 16, 16)
    tifffile.imwrite(path, movie, metadata={"axes": "TYX"}, compression=compression, **{dialect: True})
    assert notices(n2v.read(path)) == []
    longer = tmp_path / "b.tif"
    longer.write_bytes(path.read_bytes())
    tifffile.imwrite(longer, movie[0], append="force", metadata=None)
    image = n2v.read(longer)
    assert notices(image) == ["partial"]
    assert np.array_equal(image, movie)


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_a_thumbnail_beyond_the_header_gets_no_notice(dialect, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(4, 16, 16), metadata={"axes": "TYX"}, **{dialect: True})
    tifffile.imwrite(tmp_path / "a.tif", pixels(4, 4), append="force", metadata=None)
    assert notices(n2v.read(tmp_path / "a.tif")) == []


def test_the_pages_of_an_ordinary_hyperstack_are_not_counted(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", pixels(50, 8, 8), imagej=True, metadata={"axes": "TYX"})
    monkeypatch.setattr(tifffile.TiffPages, "__len__", lambda pages: pytest.fail("the pages were counted"))
    monkeypatch.setattr(tifffile.TiffPages, "__bool__", lambda pages: True, raising=False)
    assert n2v.read(tmp_path / "a.tif").shape == (50, 8, 8)


@pytest.mark.parametrize("shape", [(16, 16), (2, 16, 16)])
@pytest.mark.parametrize("other", [{"resolution": (5, 5)}, {"metadata": {"spacing": 2}}, {"metadata": {"name": "a"}}])
def test_arrays_with_another_calibration_or_a_name_are_not_joined(shape, other, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(*shape))
    tifffile.imwrite(tmp_path / "a.tif", pixels(*shape), append=True, **other)
    with pytest.raises(n2v.InputError, match="holds 2 images"):
        n2v.read(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("axes", "shape"), [("CYX", (5, 2, 8, 8)), ("TYX", (10, 8, 8))])
def test_appended_arrays_of_several_pages_are_joined(axes, shape, compression, tmp_path):
    path = tmp_path / "a.tif"
    movie = pixels(5, 2, 8, 8)
    for number, part in enumerate(movie):
        tifffile.imwrite(path, part, append=True, compression=compression, metadata={"axes": axes, "number": number})
    assert np.array_equal(n2v.read(path), movie.reshape(shape))
    assert np.array_equal(n2v.read(path, series=3), movie[3])
    assert np.array_equal(read_all(path, series="all"), movie)


@pytest.mark.parametrize(
    ("depths", "step"), [("[0 40 200]", None), ("[80 40 0]", 40), ("[0;2;4]", 2), ("[7 7 7]", None)]
)
def test_scanimage_z_step_comes_from_even_depths(depths, step, tmp_path):
    image = scanimage(tmp_path / "a.tif", PAGES, VOLUMES | {"hStackManager.zs": depths})
    assert image.scale.get("Z") == step
