"""How long a run lasts."""

import pytest

from n2v.model.model import HistoryEntry
from n2v.training.schedule import BudgetSchedule


@pytest.mark.parametrize(("adaptive", "falling", "ends_early"), [(True, 0, True), (True, 1, False), (False, 0, False)])
def test_only_an_automatic_budget_ends_on_a_plateau(adaptive, falling, ends_early):
    schedule, step = BudgetSchedule(peak=1, seconds=100, adaptive=adaptive), 0
    while schedule.fraction(step, step / 10) < 1:
        step += 1
        if schedule.check_is_due(step, step / 10):
            schedule.after_check(
                step, step / 10, HistoryEntry(step=step, seconds=0, validation_loss=1 - falling * step / 1e4)
            )
    assert (step < 600) == ends_early
    assert schedule.rate(step - 1, (step - 1) / 10) < 0.02


@pytest.mark.parametrize(("step", "elapsed", "fraction"), [(40, 1, 0.5), (8, 5, 0.5), (80, 1, 1), (8, 10, 1)])
def test_of_steps_and_seconds_the_first_to_be_spent_ends_the_run(step, elapsed, fraction):
    assert BudgetSchedule(peak=1, seconds=10, steps=80).fraction(step, elapsed) == fraction
