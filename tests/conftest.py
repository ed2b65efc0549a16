import os
import signal
from pathlib import Path

import hypothesis
import pytest
from support import noisy, unavailable

import n2v
from n2v.cli import main
from n2v.trust import response

pytest.register_assert_rewrite("release_support")

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Each worker has one core, so it gets one thread. It inherits that, as it loads NumPy before it comes here."""
    if config.getoption("numprocesses", None):
        for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.hookimpl(trylast=True)  # after -k and -m have had their say
def pytest_collection_modifyitems(items):
    """Set ``two_cpus`` up if a test needs it. That loads TensorFlow, and must precede its first operation."""
    if any("two_cpus" in item.fixturenames for item in items):
        from n2v.network.backend import tf

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@pytest.fixture
def two_cpus():
    """The names of two logical CPUs, which stand in for GPUs."""
    return "/CPU:0", "/CPU:1"


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("N2V_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"no third-party data at {folder}; set N2V_DATA")
    return folder


def trained(shape, axes, **options):
    return n2v.train(noisy(shape, axes)[0], axes=axes, seed=0, progress=False, **options)


@pytest.fixture(scope="session")
def model():
    return trained((128, 128), "YX", steps=20)


@pytest.fixture(scope="session")
def model3d():
    return trained((12, 48, 48), "ZYX", time=0)


@pytest.fixture(scope="session")
def model_rgb():
    return trained((48, 48, 3), "YXC", time=0, config=n2v.Config(channels="joint"))


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "cells.n2v")
    return path


@pytest.fixture
def few_test_signals(monkeypatch):
    """For a test that does not need the response to be exact. All of its signals take seconds for each result."""
    monkeypatch.setattr(response, "MOST_MULTIPLICATIONS", response.MOST_MULTIPLICATIONS / 20)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, few_test_signals):
    """Run a command in this process and in a fresh folder. Gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return (main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run
