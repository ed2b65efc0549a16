"""A session without a child process: the tests say what the child would."""

import queue
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np

import n2v
from napari_n2v import messages
from napari_n2v.jobs import Choices

PLANE = np.arange(32 * 40, dtype=np.float32).reshape(32, 40)
GOOD = messages.CheckSummary("good", "a reason", ["a reason"])


class NoChild:
    def __init__(self):
        self.events = queue.SimpleQueue()

    def submit(self, job):
        self.job = job

    def close(self):
        pass


def tell(session, *events):
    for event in (*events, messages.Done()):
        session.child.events.put(event)
    while session.job:
        session.poll()


def new_model(**settings):
    return messages.ModelReady(Path(uuid.uuid4().hex), "2D", True, messages.ModelSettings(**settings))


def halve(session, verdict="good", *, choices=None, trial=False, found=None, record=None, levels=(), **settings):
    """Denoise, with half of the image as the result. That takes two seconds."""
    session.denoise(choices or Choices(), trial=trial)
    assert session.job, session.findings.lines
    model = new_model(**settings)
    record = {"model": model.path.name, **(record or {})}
    found = found or replace(GOOD, verdict=verdict)
    result = messages.ResultLoaded(np.asarray(session.job.shown) / 2, record, found, list(levels))
    progress = n2v.Progress(stage="predict", fraction=1, elapsed=2)
    tell(session, model, messages.Line("warning", "clipped"), progress, result)


def select(session, *names):
    session.viewer.layers.selection = [session.viewer.layers[name] for name in names]


def kinds(session):
    return [line.kind for line in session.findings.lines]


def visible(session):
    return [layer.name for layer in session.viewer.layers if layer.visible]


def job_of(session, action, *args, **options):
    """The job that an action starts, or None if it is refused."""
    action(*args, **options)
    job = session.job
    if job:
        tell(session)
    return job
