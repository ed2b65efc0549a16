"""A site's own account of the privacy that it has spent, so that no server can take more than the ticket allows."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from n2v.errors import StudyError
from n2v.federated.messages import Terms
from n2v.federated.records import Record
from n2v.files import check_output
from n2v.model.guarantee import Spending, promise_in_words
from n2v.privacy.accounting import epsilon_of
from n2v.privacy.settings import Privacy

_ROUNDING = 1e-9  # rounds that are added up one by one differ from their product by this


class _Spent(Record):
    rounds: tuple[Spending, ...] = ()


class Ledger:
    """A file beside the ticket. Without an epsilon in the ticket, nothing was promised and nothing is kept."""

    def __init__(self, ticket_path: Path, promised: Privacy | None) -> None:
        self._path = ticket_path.with_name(f"{ticket_path.name}.spent")
        self._promised = promised
        if promised:
            check_output(self._path, overwrite=True)

    def check(self, terms: Terms) -> None:
        """Raise if the study is less private than the ticket says."""
        promised = self._promised
        offered = terms.privacy
        if promised is None:
            return
        is_as_strong = offered and offered.epsilon <= promised.epsilon and offered.delta <= promised.delta
        if not (offered and is_as_strong and offered.unit == promised.unit):
            promise = promise_in_words(promised.epsilon, promised.delta, promised.unit)
            raise StudyError(f"the ticket promises {promise}, and the study is weaker. {terms.in_words()}")

    def spend(self, run: Spending) -> None:
        """Note one round of this run before its result is sent. Raise if there is no privacy left for it."""
        if self._promised is None:
            return
        earlier = _Spent.read(self._path, "a site's ledger") if self._path.exists() else _Spent()
        rounds = (*earlier.rounds, replace(run, steps=1))
        if epsilon_of(rounds, self._promised.delta) > self._promised.epsilon + _ROUNDING:
            raise StudyError(f"the ticket's epsilon of {self._promised.epsilon:g} is used up")
        _Spent(rounds=rounds).write(self._path)
