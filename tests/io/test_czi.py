"""CZI files whose scenes differ, or whose indices do not start at 0."""

from itertools import product

import numpy as np
import pytest
from image_support import pixels
from support import need

import n2v

czi = need("pylibCZIrw.czi")

PLANE = pixels(12, 10)


def plane(t, c, z):
    return PLANE + 1000 * t + 300 * c + z


def save(path, scenes):
    """``scenes`` has the (T, C, Z) of each scene's planes."""
    with czi.create_czi(str(path)) as file:
        for scene, places in scenes.items():
            for t, c, z in places:
                file.write(plane(t, c, z), location=(100 * scene, 0), plane={"T": t, "C": c, "Z": z}, scene=scene)
        file.write_metadata(scale_x=1e-7, scale_y=1e-7, scale_z=5e-7)
    return path


def expected(*indices):
    planes = [plane(*place) for place in product(*indices)]
    return np.reshape(planes, [*map(len, indices), *PLANE.shape]).squeeze()


@pytest.mark.parametrize(
    "scenes",
    [
        {0: ([0], [0], range(5)), 1: ([0], [0], range(3)), 2: ([0], [0], [4])},
        {0: (range(2), [0, 1], [0]), 1: (range(4), [0, 1], [0])},
        {0: ([0], [0], range(2, 5))},
        {0: (range(1, 4), [0], [2])},
        {0: ([0], [1, 2], [0])},
        {0: ([0], [0], range(2)), 2: ([0], [0], range(2))},
    ],
)
def test_each_scene_has_its_own_planes(scenes, tmp_path):
    path = save(tmp_path / "a.czi", {scene: product(*indices) for scene, indices in scenes.items()})
    for number, (scene, indices) in enumerate(scenes.items()):
        image = n2v.read(path, series=number)
        assert np.array_equal(image, expected(*indices))
        assert image.metadata.get("origin", {"X": 0})["X"] == pytest.approx(10 * scene)
        assert "notices" not in image.metadata


def test_a_stopped_acquisition_gives_its_whole_time_points(tmp_path):
    places = list(product(range(3), [0], range(4)))
    image = n2v.read(save(tmp_path / "a.czi", {0: places[:-2]}))
    assert np.array_equal(image, expected(range(2), [0], range(4)))
    assert "first 2" in image.metadata["notices"][0].facts


def test_planes_that_were_not_acquired_get_a_notice(tmp_path):
    image = n2v.read(save(tmp_path / "a.czi", {0: [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 1)]}))
    assert image.sizes == {"C": 2, "Z": 3, "Y": 12, "X": 10}
    assert "2 of 6 planes" in image.metadata["notices"][0].facts
