import os
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import assert_same, need, noisy

import n2v
from n2v.prediction.cluster import connected

STACK = noisy((40, 200, 200), "SYX")[0]


@pytest.mark.slow
def test_a_cluster_equals_one_process_also_when_a_worker_is_killed(model):
    distributed = need("distributed")

    def predictors():
        from n2v.prediction import predictor

        return [id(loaded) for loaded in predictor._loaded.values()]

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        job = {"axes": "SYX", "memory": "40MB", "scheduler": cluster.scheduler_address}
        expected = model.predict(STACK, axes="SYX")
        assert_same(model.predict(STACK, **job), expected)
        loaded = client.run(predictors)
        model.predict(STACK[:8], **job)
        assert client.run(predictors) == loaded
        assert [len(found) for found in loaded.values()] == [1, 1]
        victims = list(client.run(os.getpid).values())[:1]

        def kill(event):
            if event.fraction > 0.2 and victims:
                psutil.Process(victims.pop()).kill()

        assert_same(model.predict(STACK, progress=kill, **job), expected)
        assert not victims


def test_scheduler_local(cli, model, model_file):
    need("distributed")
    n2v.write("a.tif", STACK[:4], axes="TYX")
    assert cli("predict", model_file, "a.tif", "-o", "b.tif", "--scheduler", "local")[0] == 0
    assert_same(np.asarray(n2v.read("b.tif")), model.predict(STACK[:4], axes="TYX"))


@pytest.mark.parametrize(("allowed", "slurm", "workers", "threads"), [(16, "", 4, 4), (128, "8", 2, 4), (1, "", 1, 1)])
def test_scheduler_local_keeps_to_the_cores_that_it_was_given(allowed, slurm, workers, threads, monkeypatch):
    distributed = need("distributed")

    def refusing(n_workers, env, **_):
        raise LookupError(n_workers, int(env["TF_NUM_INTRAOP_THREADS"]))

    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(allowed), raising=False)
    monkeypatch.setattr("n2v.cores._QUOTA", Path("none"))
    monkeypatch.setattr(distributed, "LocalCluster", refusing)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    for name in ("SLURM_CPUS_ON_NODE", "TF_NUM_INTRAOP_THREADS"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(LookupError) as asked, connected("local"):
        pass
    assert asked.value.args == (workers, threads)
