"""What happens around the steps of a run: one file per callback, and here the list of those that a run gets."""

from __future__ import annotations

from n2v.model.checkpoint import RunIdentity
from n2v.model.graph import Op
from n2v.training.callbacks.averaging import WeightAverage
from n2v.training.callbacks.best_weights import BestWeights
from n2v.training.callbacks.callback import Callback
from n2v.training.callbacks.checkpoints import Checkpoints
from n2v.training.callbacks.divergence import Divergence
from n2v.training.callbacks.interruption import Interruption
from n2v.training.callbacks.mean_correction import MeanCorrection
from n2v.training.callbacks.own_results import OwnResults
from n2v.training.callbacks.reports import Reports
from n2v.training.callbacks.restraint import Restraint
from n2v.training.callbacks.tensorboard import TensorBoard
from n2v.training.plan import Plan
from n2v.training.preview import Preview
from n2v.training.request import Observer, Request
from n2v.training.study import Study


def standard_callbacks(
    request: Request, observer: Observer, study: Study, plan: Plan, identity: RunIdentity
) -> list[Callback]:
    """The callbacks of ``n2v.train``. At each moment they are called in this order."""
    graph = plan.model.graph
    preview = Preview(observer.preview) if observer.preview else Preview.of_centre(study.stacks[0])
    callbacks: list[Callback] = [Interruption(observer.cancel)]
    if all(step.op is not Op.NORM for step in graph.steps):  # batch norm's statistics would not fit averaged weights
        callbacks.append(WeightAverage(plan.model.weights))
    if plan.batches.simulated:
        callbacks.append(OwnResults())
    callbacks.append(BestWeights())
    if plan.objective.kept_change < 1:
        callbacks.append(Restraint(plan.model.weights))
    ends_in_relu = graph.estimates[0].op is Op.RELU
    if plan.objective.loss == "mse" and not ends_in_relu:  # the absolute error keeps the median instead
        callbacks.append(MeanCorrection())
    # Whatever changes the model goes above this line, so that the checkpoint holds the result.
    if request.checkpoint:
        callbacks.append(Checkpoints(request.checkpoint, identity))
    callbacks.append(Divergence())
    if request.config.tensorboard is not None:
        callbacks.append(TensorBoard(request.config.tensorboard, preview))
    callbacks.append(Reports(observer.listener, preview if observer.wants_previews else None))
    return callbacks
