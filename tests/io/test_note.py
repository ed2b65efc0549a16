"""The description of an image, and the note that carries it through any format."""

import json
from dataclasses import replace

import numpy as np
import pytest

import n2v
from n2v.imaging.image import relabel
from n2v.io.formats.base import Series
from n2v.io.formats.note import apply_note, make_note

ENTRIES = {
    "origin": {"Z": -3.0, "Y": 20.5, "X": 10.0},
    "channels": [{"colour": "00FF00", "emission": 510.0}, {"display_range": [1.0, 9.0], "exposure": 0.1}],
    "times": [0.0, 1.1, 2.3],
    "labels": ["c0t0", "c0t1", "c0t2", "c1t0", "c1t1", "c1t2"],
    "acquired": "2024-05-06T07:08:09",
    "info": "Objective = 63x",
    "min_is_white": True,
}
IMAGE = n2v.Image(np.zeros((2, 3, 8, 9)), "CTYX", channel_names=("a", "b"), metadata=ENTRIES)


def noted(note, shape=IMAGE.shape, axes=IMAGE.axes, **fields):
    series = Series(np.zeros(shape), axes, **fields)
    apply_note(series, json.dumps(note))
    return series.metadata


def test_the_note_carries_every_entry():
    assert noted(make_note(IMAGE)) == {**ENTRIES, "n2v": {}, "samples_axis": None}


def test_labels_follow_their_planes_when_the_axes_are_stored_in_another_order():
    labels = noted(make_note(IMAGE), (3, 2, 1, 8, 9), "TCZYX")["labels"]
    assert labels == ["c0t0", "c1t0", "c0t1", "c1t1", "c0t2", "c1t2"]


def test_what_the_format_stores_is_left_out_and_goes_first():
    note = make_note(IMAGE, omit=("info", "colour"))
    metadata = noted(note, metadata={"origin": {"X": 4.0}, "channels": [{}, {"exposure": 2.0}]})
    assert "info" not in metadata
    assert metadata["origin"] == {"Z": -3.0, "Y": 20.5, "X": 4.0}
    assert metadata["channels"] == [{"emission": 510.0}, {"display_range": [1.0, 9.0], "exposure": 2.0}]


def test_a_note_says_nothing_about_axes_that_were_changed_since():
    metadata = noted(make_note(IMAGE), (2, 2, 8, 5))
    assert metadata["origin"] == {"Z": -3.0, "Y": 20.5}
    assert metadata["channels"] == ENTRIES["channels"]
    assert not {"times", "labels"} & set(metadata)
    assert "channels" not in noted(make_note(IMAGE), channel_names=("b", "a"))


def test_wrong_and_foreign_entries_are_dropped_one_by_one():
    note = make_note(IMAGE) | {"channel_names": 3, "samples_axis": "X"}
    note["described"]["entries"] |= {
        "times": "soon",
        "labels": ["one"],
        "acquired": "yesterday",
        "files": ["elsewhere.tif"],
        "origin": {"X": 1, "Y": float("nan"), "Q": 2},
        "channels": [{"colour": "green", "emission": 510}, {"lut": [[0]]}],
    }
    assert noted(note) == {
        "origin": {"X": 1.0},
        "channels": [{"emission": 510.0}, {}],
        "info": ENTRIES["info"],
        "min_is_white": True,
        "n2v": {},
        "samples_axis": None,
    }


@pytest.mark.parametrize("foreign", [None, 3, "text", [], {"n2v": 1}, {"other": {}}])
def test_other_programs_text_is_no_note(foreign):
    assert noted(foreign) == {}


def test_an_image_drops_lists_that_do_not_fit():
    shorter = replace(IMAGE, data=np.zeros((2, 2, 8, 9)))
    assert set(ENTRIES) - set(shorter.metadata) == {"times", "labels"}


def test_new_axes_drop_what_they_make_untrue():
    assert set(ENTRIES) - set(relabel(IMAGE, "CZYX").metadata) == {"times"}
    assert set(ENTRIES) - set(relabel(IMAGE, "STYX").metadata) == {"channels"}
    sideways = relabel(IMAGE, "CYTX").metadata
    assert set(ENTRIES) - set(sideways) == {"times", "labels"}
    assert sideways["origin"] == {"Z": -3.0, "X": 10.0}


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("record", [{}, {"version": "3.0.0", "steps": 5}])
def test_a_users_text_stays_even_if_it_looks_like_the_record(name, record, tmp_path):
    info = "n2v steps = too few\n  try again"
    n2v.write(tmp_path / name, n2v.Image(np.zeros((8, 9), "f4"), "YX", metadata={"info": info, "n2v": record}))
    assert n2v.read(tmp_path / name).metadata["info"] == info
