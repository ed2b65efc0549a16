"""A site's own account of the privacy that it was promised and has spent, which outlasts it and the server."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from n2v.errors import StudyError
from n2v.federated.messages import Terms
from n2v.federated.records import Record
from n2v.files import check_output, reserved
from n2v.io.folders import real_path
from n2v.model.model import Spending, promise_in_words
from n2v.privacy.accounting import epsilon_of
from n2v.privacy.settings import Privacy

_ROUNDING = 1e-9  # rounds that are added up one by one differ from their product by this


class _Account(Record):
    rounds: tuple[Spending, ...] = ()
    told: Privacy | None = None
    """That of the last terms that the site agreed to, which are the strongest."""


class Ledger:
    """A file beside the ticket, from the first private terms on. It is read for each decision."""

    def __init__(self, ticket_path: Path, promised: Privacy | None) -> None:
        beside, beside_target = (path.with_name(f"{path.name}.spent") for path in (ticket_path, real_path(ticket_path)))
        self._path = beside if beside.exists() else beside_target  # so that a link to the ticket opens no new account
        self.promised = promised
        """By the ticket."""
        if self.limit:
            check_output(self._path, overwrite=True)

    @property
    def limit(self) -> Privacy | None:
        """The weakest privacy that the site still accepts, for all its rounds together."""
        return min(self._promises(self._account()), key=lambda privacy: privacy.epsilon, default=None)

    def agree(self, terms: Terms) -> None:
        """Hold the server to these terms from now on. Raise if they are weaker, or leave nothing for a round."""
        if terms.privacy is None:
            self._check_strength(self._account(), terms)
            return
        with reserved(self._path):
            account = self._account()
            self._check_strength(account, terms)
            agreed = _Account(rounds=account.rounds, told=terms.privacy)
            self._with_round(agreed, terms.spending())
            if agreed != account:
                agreed.write(self._path)

    def spend(self, run: Spending) -> None:
        """Note one round of this run before its result is sent. Raise if there is no privacy left for it."""
        with reserved(self._path):
            self._with_round(self._account(), run).write(self._path)

    def _account(self) -> _Account:
        return _Account.read(self._path, "a site's ledger") if self._path.exists() else _Account()

    def _promises(self, account: _Account) -> list[Privacy]:
        return [privacy for privacy in (self.promised, account.told) if privacy]

    def _check_strength(self, account: _Account, terms: Terms) -> None:
        offered = terms.privacy
        for promised in self._promises(account):
            is_as_strong = offered and offered.epsilon <= promised.epsilon and offered.delta <= promised.delta
            if not (offered and is_as_strong and offered.unit == promised.unit):
                source = "the ticket" if promised is self.promised else f"an earlier connection ({self._path.name})"
                promise = promise_in_words(promised.epsilon, promised.delta, promised.unit)
                raise StudyError(f"{source} promised {promise}, and the study is weaker. {terms.in_words()}")

    def _with_round(self, account: _Account, run: Spending) -> _Account:
        rounds = (*account.rounds, replace(run, steps=1))
        for promised in self._promises(account):
            if epsilon_of(rounds, promised.delta) > promised.epsilon + _ROUNDING:
                raise StudyError(
                    f"this site's epsilon of {promised.epsilon:g} is used up, "
                    f"by the {len(account.rounds)} round(s) in {self._path.name}"
                )
        return _Account(rounds=rounds, told=account.told)
