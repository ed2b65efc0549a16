"""Choosing a device, and what happens when it fails. The faults are injected into a pretend GPU."""

import os
import signal
import subprocess
import threading
import warnings
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_same, noisy, objective_for, slow, thorough, untrained

import n2v
from n2v.cli import doctor
from n2v.model.graph import Op
from n2v.network import device, environment, layers, selftest
from n2v.network.backend import tf
from n2v.network.forward import Network
from n2v.network.learner import Learner
from n2v.network.selftest import crash_of

IMAGE = noisy((96, 96))[0]
PLAINEST = {"width": 4, "depth": 0, "batch_norm": False}  # tracing a network takes most of the time here

posix = pytest.mark.skipif(os.name == "nt", reason="TensorFlow has no GPUs on Windows")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def gpu(two_cpus, monkeypatch):
    pretend = device.Device("metal", "the test GPU", names=("/CPU:1",), gpu=True)
    monkeypatch.setattr(device, "gpus", lambda: (pretend,))
    monkeypatch.setattr(device, "_given_up", {})
    monkeypatch.setattr(selftest, "_passed", set())
    monkeypatch.setattr(selftest, "crash_of", lambda *_: None)  # a child process would have none of the faults


@pytest.fixture
def trusted_gpu(gpu, monkeypatch):
    monkeypatch.setattr(selftest, "self_test", lambda *_: None)


@pytest.fixture
def nvidia(gpu, monkeypatch):
    """One pretend NVIDIA GPU. Gives the device of each gradient, and fails where ``broken`` says so of it."""
    pretend = device.Device("cuda", "the test GPU", names=("/CPU:1",), gpu=True, bfloat16=True)
    monkeypatch.setattr(device, "gpus", lambda: (pretend,))
    build = Learner.__init__
    state = SimpleNamespace(device=pretend, used=[], broken=lambda on: False, factor=None)

    def pretending(self, graph, weights, on, *others):
        build(self, graph, weights, on.without(device.Speedup.XLA), *others)  # compiling would take seconds
        self.device, gradients = on, self.gradients

        def faulty(*batch):
            state.used.append(on)
            summary, gradient = gradients(*batch)
            if not (on.gpu and state.broken(on)):
                return summary, gradient
            if state.factor is None:
                raise tf.errors.InternalError(None, None, "libdevice not found at ./libdevice.10.bc")
            return summary, state.factor * gradient

        self.gradients = faulty

    monkeypatch.setattr(Learner, "__init__", pretending)
    return state


OUT_OF_MEMORY = [
    tf.errors.ResourceExhaustedError(None, None, "OOM"),
    tf.errors.InternalError(None, None, "Failed copying input tensor to GPU:0: Dst tensor is not initialized."),
]


def train(steps=3):
    events = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = n2v.train(IMAGE, steps=steps, method="n2v", config=n2v.Config(**PLAINEST), progress=events.append)
        model.predict(IMAGE, progress=events.append)
    assert model.history[-1]["step"] == steps
    return events[-1].device, [
        str(w.message) for w in caught if w.category is n2v.N2VWarning and "GPU" in str(w.message)
    ]


def test_a_sound_gpu_is_used(gpu):
    assert train() == ("the test GPU", [])


@pytest.mark.parametrize("fault", ["outputs", "gradients", "kernel"])
def test_a_faulty_gpu_gives_way_to_the_cpu_once(gpu, monkeypatch, fault):
    build, call = layers.Conv.__init__, layers.Conv.call

    def remembering_profile(self, filters, size, profile, **options):
        build(self, filters, size, profile, **options)
        self.profile = profile

    def faulty(self, x):
        y = call(self, x)
        if self.profile != "metal":
            return y
        if fault == "kernel":
            raise tf.errors.NotFoundError(None, None, "No registered 'Conv2D' OpKernel for 'GPU' devices")
        return 1.1 * y if fault == "outputs" else 2 * y - tf.stop_gradient(y)

    monkeypatch.setattr(layers.Conv, "__init__", remembering_profile)
    monkeypatch.setattr(layers.Conv, "call", faulty)
    used, said = train()
    assert used == "the CPU"
    assert len(said) == 1
    assert fault in said[0].lower()


def test_a_gpu_that_fails_midway_gives_way_to_the_cpu(trusted_gpu, monkeypatch):
    step, calls = Learner.step, []

    def failing(self, *arguments):
        calls.append(self.device.gpu)
        if self.device.gpu and len(calls) > 2:
            raise tf.errors.InternalError(None, None, "lost")
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", failing)
    assert train(4)[0] == "the CPU"
    assert calls == [True, True, True, False, False]


@pytest.mark.parametrize("error", OUT_OF_MEMORY)
def test_training_shrinks_the_batch_when_memory_runs_out(trusted_gpu, monkeypatch, error):
    step = Learner.step

    def tight(self, batch, rate):
        if len(batch[0]) > 4:
            raise error
        return step(self, batch, rate)

    monkeypatch.setattr(Learner, "step", tight)
    used, said = train()
    assert used == "the test GPU"
    assert "batches of 4" in said[-1]


@pytest.mark.parametrize("error", [thorough(OUT_OF_MEMORY[0]), slow(OUT_OF_MEMORY[1])])
def test_prediction_shrinks_the_tiles_when_memory_runs_out(trusted_gpu, monkeypatch, error):
    model, image, call = untrained(depth=1), noisy((230, 240))[0], Network.__call__
    expected = model.predict(image, device="cpu")

    def tight(self, batch):
        if self.device.gpu and batch.size > 30000:
            raise error
        return call(self, np.concatenate([batch, batch]))[: len(batch)]  # this GPU is a CPU, and slow on one tile

    monkeypatch.setattr(Network, "__call__", tight)
    events = []
    with pytest.warns(n2v.N2VWarning, match="smaller tiles"):
        assert_same(model.predict(image, progress=events.append), expected)
    assert events[-1].device == "the test GPU"


@pytest.mark.parametrize(
    ("message", "is_memory"),
    [
        ("failed to create cublas handle: CUBLAS_STATUS_ALLOC_FAILED", True),
        ("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("No algorithm worked! Error messages: RESOURCE_EXHAUSTED: Allocating 4294967296 bytes", True),
        ("CUDA_ERROR_OUT_OF_MEMORY", True),
        ("CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered", False),
        ("node zoom: DNN library initialization failed", False),
    ],
)
def test_which_errors_mean_a_lack_of_memory(message, is_memory):
    assert device.is_out_of_memory(tf.errors.InternalError(None, None, message)) == is_memory


def test_a_gpu_that_is_wrong_only_on_large_planes_is_noticed(gpu, monkeypatch):
    call = Network.__call__

    def wrapping(self, batch):
        result = call(self, batch).copy()
        if self.device.gpu:
            result.reshape(len(batch), -1)[:, 2**16 :] = 0
        return result

    monkeypatch.setattr(Network, "__call__", wrapping)
    with pytest.warns(n2v.N2VWarning, match="large planes"):
        assert not selftest.verified(device.choose(), untrained(depth=1)._model.graph).gpu


def running_mean(x, size):
    """The sliding mean by one float32 sum, to which each pixel is added and from which it is later taken."""
    for axis, side in enumerate(size, start=1):
        rows, half = np.moveaxis(x, axis, 0), side // 2
        means, total = np.empty_like(rows), rows[:half].sum(axis=0)
        for at in range(len(rows)):
            if at + half < len(rows):
                total += rows[at + half]
            if at > half:
                total -= rows[at - half - 1]
            means[at] = total / np.float32(len(rows[max(at - half, 0) : at + half + 1]))
        x = np.moveaxis(means, 0, axis)
    return x


def test_a_gpu_whose_average_pool_keeps_a_running_sum_is_noticed(gpu, monkeypatch):
    pooled = layers.Pool._pooled

    def running(self, x, size, stride):
        if not (self.is_limited and self.same and self.op is Op.AVERAGE):
            return pooled(self, x, size, stride)
        return tf.ensure_shape(tf.numpy_function(lambda values: running_mean(values, size), [x], tf.float32), x.shape)

    monkeypatch.setattr(layers.Pool, "_pooled", running)
    with pytest.warns(n2v.N2VWarning, match="bright beads"):  # so the probe without them has passed
        assert not selftest.verified(device.choose(), untrained(depth=1)._model.graph).gpu


ABORTS_IN_3D = """
import os, resource
from n2v.network import layers
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
call = layers.Conv.call
layers.Conv.call = lambda self, x: os.abort() if self.is_limited and len(self.size) == 3 else call(self, x)
"""


@posix
@pytest.mark.parametrize("rank", [slow(2), thorough(3)])
def test_a_gpu_that_aborts_kills_only_a_child_and_is_remembered(gpu, rank, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ABORTS_IN_3D)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(selftest, "crash_of", crash_of)
    pretend = device.Device("metal", "the test GPU", gpu=True)
    graph = untrained("n2v", rank, **PLAINEST)._model.graph
    with pytest.warns(n2v.N2VWarning, match="crashed with SIGABRT") if rank == 3 else nullcontext():
        assert selftest.verified(pretend, graph).gpu == (rank == 2)
    monkeypatch.setattr(selftest, "subprocess", None)  # there is no second child
    assert bool(crash_of(pretend, graph, None)) == (rank == 3)


@pytest.fixture
def children(monkeypatch):
    """The exit statuses that the next children of a trial have."""
    statuses = []

    def run(*_, **__):
        return subprocess.CompletedProcess([], statuses.pop(0), b"", b"why")

    monkeypatch.setattr(selftest, "subprocess", SimpleNamespace(run=run))
    return statuses


@posix
def test_when_a_gpu_is_tried_again(gpu, children, monkeypatch, cli):
    model = untrained("n2v", **PLAINEST)._model

    def crash(**changes):
        return crash_of(device.choose(), model.graph, replace(objective_for(model), **changes))

    children += [-signal.SIGKILL, 1, -signal.SIGSEGV]  # only the last is the GPU's doing
    assert ["SIGSEGV" in crash() for _ in range(3)] == [False, False, True]
    assert "SIGSEGV" in crash(emphasis=(7.0,))  # as for another image

    monkeypatch.setattr(selftest, "installed", lambda _: "99")
    children += [-signal.SIGABRT]
    assert "SIGABRT" in crash()

    monkeypatch.setattr(doctor, "_examine_device", lambda on: (device.cpu(), []))
    cli("doctor")
    children += [0]
    assert (crash(), crash(), children) == (None, None, [])


def test_one_child_serves_every_image(children):
    """A movie's graph holds a count of its frames, and one of release 1 the level of its noise."""
    pretend = device.Device("metal", "the test GPU", gpu=True)
    graph = untrained(means=True)._model.graph
    children += [0, 0]
    assert crash_of(pretend, graph, None) is None
    steps = tuple(replace(step, factors=tuple(2 * factor for factor in step.factors)) for step in graph.steps)
    for_another_image = replace(graph, steps=steps, context=replace(graph.context, fewest_frames=7))
    assert (crash_of(pretend, for_another_image, None), children) == (None, [0])
    assert (crash_of(pretend, untrained(means=True, depth=1)._model.graph, None), children) == (None, [])


def test_a_speedup_that_aborts_is_dropped_and_the_gpu_kept(nvidia, monkeypatch):
    monkeypatch.setattr(selftest, "crash_of", lambda on, *_: "its self-test crashed" if on.xla else None)
    model = untrained("n2v", **PLAINEST)._model
    with pytest.warns(n2v.N2VWarning, match="cannot train with XLA"):
        found = selftest.verified(nvidia.device, model.graph, objective_for(model))
    assert (found.gpu, any(on.xla for on in nvidia.used)) == (True, False)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("request_", "seconds_on_gpu", "used"),
    [("auto", 0.5, "the CPU"), ("auto", 0.2, "the test GPU"), ("gpu", 0.5, "the test GPU")],
)
def test_auto_trains_on_the_faster_device(trusted_gpu, monkeypatch, request_, seconds_on_gpu, used):
    """A GPU's batch is four times a CPU's, so it is faster up to four times the CPU's 0.1 s for a step."""
    clock, step = SimpleNamespace(now=0.0), Learner.step

    def ticking(self, *arguments):
        clock.now += seconds_on_gpu if self.device.gpu else 0.1
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", ticking)
    monkeypatch.setattr(selftest, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    events, stop = [], threading.Event()
    stop.set()
    n2v.train(IMAGE, config=n2v.Config(width=4, depth=0), device=request_, progress=events.append, cancel=stop)
    [said] = [event.message for event in events if event.message.startswith("Training on")]
    assert said.startswith(f"Training on {used} (")
    assert said.endswith("for up to 31 s.")  # on either


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("speedup", "factor", "left"),
    [("XLA", None, ["bfloat16"]), ("bfloat16", 2, ["XLA"]), ("several GPUs together", None, ["XLA", "bfloat16"])],
)
def test_a_speedup_that_fails_the_self_test_is_dropped_and_the_gpu_kept(nvidia, speedup, factor, left):
    model, wanted = untrained("n2v", **PLAINEST)._model, nvidia.device
    if speedup == device.Speedup.SEVERAL:
        wanted = replace(wanted, names=("/CPU:1", "/CPU:0"))
    nvidia.broken, nvidia.factor = lambda on: speedup in on.speedups(True), factor
    with pytest.warns(n2v.N2VWarning, match=f"cannot train with {speedup}") as said:
        found = selftest.verified(wanted, model.graph, objective_for(model))
    assert (found.gpu, found.speedups(True), len(said)) == (True, left, 1)
    assert device.usable(wanted) == found


@pytest.mark.thorough
def test_xla_that_fails_midway_is_dropped_and_the_gpu_kept(nvidia):
    nvidia.broken = lambda on: on.xla and len(nvidia.used) > 3  # the self-test takes two gradients
    used, said = train()
    assert used == "the test GPU"
    assert len(said) == 1
    assert "XLA" in said[0]
    assert nvidia.used[-1].speedups(True) == ["bfloat16"]


def test_doctor_tests_and_names_the_speedups(nvidia, cli, monkeypatch):
    monkeypatch.setattr(doctor, "SAMPLES", ("2d",))
    monkeypatch.setattr(selftest, "step_seconds", lambda on, *_: 9 if on.gpu else 1)
    monkeypatch.setattr(selftest, "self_test", lambda on, *_: "libdevice is missing" if on.xla else None)
    status, out, _ = cli("doctor")
    assert status == 1
    assert all(text in out for text in (tf.__version__, np.__version__, "steps per second", "because"))
    assert "the test GPU: passed, with bfloat16" in out
    assert "Device in use: the test GPU" in out
    assert "Faster for training: the CPU in 2D" in out
    assert "Problem: the test GPU cannot train with XLA" in out


def test_cudas_load_errors_reach_the_user(cli, monkeypatch):
    log = (
        "I0000 00:00:1.2 7 port.cc:153] oneDNN custom operations are on.\n"
        "I0000 00:00:1.3 7 dso_loader.cc:73] Could not load dynamic library 'libcudnn.so.9'; dlerror: no such file\n"
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "gpus", tuple)
    monkeypatch.setattr(environment.platform, "system", lambda: "Linux")
    monkeypatch.setattr(device, "_warn_once", device.warn)
    monkeypatch.setattr(environment, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(environment, "has_cuda_libraries", lambda: True)
    monkeypatch.setattr(environment, "cuda_load_errors", environment.cuda_load_errors.__wrapped__)
    answer = subprocess.CompletedProcess([], 0, "", log)
    monkeypatch.setattr(environment, "subprocess", SimpleNamespace(run=lambda *_, **__: answer))
    monkeypatch.setattr(doctor, "_examine_device", lambda on: (on, []))
    with pytest.warns(n2v.N2VWarning, match="libcudnn.so.9"):
        assert "libcudnn.so.9" in device.choose().reason
    with pytest.raises(n2v.DeviceError, match=r"libcudnn\.so\.9"):
        device.choose("cuda")
    status, out, _ = cli("doctor")
    assert status == 1
    assert "Problem: CUDA: Could not load dynamic library 'libcudnn.so.9'" in out
    assert "oneDNN custom" not in out


@pytest.mark.parametrize("name", ["gpu", "cuda", "metal", "cuda:3", "tpu"])
def test_asking_for_an_absent_device_is_an_error(name, monkeypatch):
    monkeypatch.setattr(device, "gpus", tuple)
    with pytest.raises(n2v.DeviceError, match=name) as caught:
        n2v.train(IMAGE, steps=1, device=name)
    assert caught.value.notice.option == ("" if name == "tpu" else "device")


def test_a_misspelt_profile_is_an_error(monkeypatch):
    monkeypatch.setenv("N2V_DEVICE_PROFILE", "metall")
    with pytest.raises(n2v.DeviceError, match="metall"):
        device.choose()


@pytest.mark.slow
def test_doctor(cli):
    status, out, _ = cli("doctor")
    assert status == 0
    assert all(text in out for text in (tf.__version__, np.__version__, "passed", "steps per second", "because"))
