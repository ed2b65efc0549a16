"""What is settled before TensorFlow is imported."""

import pytest
from support import python

from n2v.network import environment


@pytest.mark.parametrize(("tensorflow", "broken"), [("2.18.1", False), ("2.19.1", False), ("2.20.0", True)])
def test_which_pairs_load_on_a_mac(monkeypatch, tensorflow, broken):
    monkeypatch.setattr(environment, "installed", {"tensorflow": tensorflow, "tensorflow-metal": "1.2.0"}.get)
    assert bool(environment.metal_problem()) == broken


def test_a_broken_pair_is_explained_before_tensorflow_is_imported():
    code = """
import sys, n2v
from n2v.network import environment
environment.installed = {"tensorflow": "2.22.0", "tensorflow-metal": "1.2.0"}.get
try:
    n2v.train(n2v.sample(), steps=1)
except n2v.DeviceError as error:
    print(error, "tensorflow" in sys.modules)
"""
    said = python(code)
    assert "tensorflow>=2.18,<2.20" in said
    assert said.strip().endswith("False")


@pytest.mark.slow
def test_onednn_never_falls_to_its_reference_convolution():
    code = """
import numpy as np, n2v
for axes, shape in (("YX", (24, 24)), ("ZYX", (4, 16, 16))):
    image = np.random.default_rng(0).normal(size=shape)
    config = n2v.Config(batch_size=1, replacement="mean")
    n2v.train(image, axes=axes, steps=1, config=config).predict(image, axes=axes)
"""
    log = python(code, TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_VERBOSE="1", ONEDNN_MAX_CPU_ISA="AVX2")
    convolutions = [line for line in log.splitlines() if ",convolution," in line]
    if not convolutions:
        pytest.skip("this build of TensorFlow has no oneDNN")
    assert not [line for line in convolutions if ",ref" in line]


@pytest.mark.slow
@pytest.mark.parametrize("is_claimed", [False, True])
def test_only_the_command_goes_without_what_keras_could_use_and_it_can_be_imported_later(is_claimed):
    code = f"""
import gc, sys
from n2v.network import environment
if {is_claimed}:
    environment.claim_process()
environment.load()
print("scipy.signal" in sys.modules, gc.isenabled())
import scipy.signal
"""
    assert python(code).split() == [str(not is_claimed), "True"]
