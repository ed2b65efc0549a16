"""Training steps that survive a device's failure."""

from __future__ import annotations

from n2v.errors import DeviceError, warn
from n2v.model.objective import Errors
from n2v.network.device import DEVICE_FAULT, Device, explain, fall_back, is_out_of_memory
from n2v.network.learner import Learner
from n2v.training.feed import Feed
from n2v.training.plan import Plan


class RecoveringLearner:
    """When its device fails, it goes on with smaller batches, without a speed-up, or on the CPU."""

    def __init__(self, plan: Plan, feed: Feed, device: Device) -> None:
        self.feed = feed
        self.batches = plan.batches
        self.current = Learner(plan.model.graph, plan.model.weights, device, plan.objective)

    def step(self, step: int, rate: float) -> Errors | None:
        """Learn from the batch of this step, as ``Learner.step`` does."""
        while True:
            try:
                return self.current.step(self.feed(step), rate)
            except DEVICE_FAULT as error:
                self._recover(error)

    def _recover(self, error: Exception) -> None:
        failed = self.current
        unit = len(failed.device.names) * self.batches.copies
        half = self.batches.size // (2 * unit) * unit
        if is_out_of_memory(error) and half > 0:
            self.feed.discard()
            self.batches.size = half
            warn(f"{failed.device.label} ran out of memory; going on with batches of {half}")
        elif failed.device.gpu:
            weights = failed.weights()
            self.current = Learner(failed.graph, weights, _lesser_device(failed, error), failed.objective)
            self.current.load(weights, failed.optimizer_state())
        else:
            raise DeviceError(f"training cannot run on the CPU: {explain(error)}") from error


def _lesser_device(failed: Learner, error: Exception) -> Device:
    """An error does not tell which part is at fault, so the speed-ups go one by one, and the GPU last."""
    speedups = failed.device.speedups(failed.objective.mixed_precision)
    if speedups and not is_out_of_memory(error):
        return fall_back(failed.device, explain(error), speedups[0])
    return fall_back(failed.device, explain(error))
