"""Running a study. The server loads no TensorFlow, and sees no image."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from n2v.errors import InputError, warn
from n2v.federated import messages
from n2v.federated.integers import WORD, Grid
from n2v.federated.link import serving
from n2v.federated.masks import unmasked_sum
from n2v.federated.messages import Change, Collect, Masked, Ready, Round, Terms
from n2v.federated.roster import Roster
from n2v.federated.state import STATE, State
from n2v.federated.tickets import CHARTER, SERVER_KEY, Address, Charter
from n2v.files import reserved
from n2v.footprint import footprint_name, is_auto, parse_footprint
from n2v.model.model import Model
from n2v.privacy.advice import units_needed
from n2v.privacy.descent import private_rate
from n2v.privacy.settings import Privacy
from n2v.privacy.training import STEPS

ROUNDS = 20  # without privacy. Their steps are as many as a CPU takes by default
SHARE_OF_SITES = 2 / 3  # that a round needs. Fewer would each have to add more noise


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """The options of ``n2v federate serve``. None takes the saved study's setting, or the default."""

    rounds: int | None = None
    epsilon: float | None = None
    footprint: str | None = None
    least_sites: int | None = None
    listen: str | None = None


def serve(folder: Path, wishes: Wishes, wait: float, keep: Callable[[Model], None], say: Callable[[str], None]) -> None:
    """Run the study in a folder to its end, and give the model to ``keep``."""
    charter = Charter.read(folder / CHARTER, "a study of n2v federate init")
    address = charter.address if wishes.listen is None else Address.parse(wishes.listen, charter.address.port)
    with reserved(folder / STATE):
        state = State.saved_in(folder)
        if state and state.is_delivered and state.terms.privacy is None:  # nothing is used up, so it can run again
            state = None
        terms = _resumed_terms(state, wishes, folder) if state else _new_terms(charter, wishes)
        say(terms.in_words())
        if terms.privacy:
            charter.model_copy(update={"served_epsilon": terms.privacy.epsilon}).write(folder / CHARTER)
            say(f"To gain anything, the sites together need about {units_needed(terms.spending())} units.")
        if state and state.is_finished:
            say("This study has used all its rounds, so only its model is written.")
        elif state:
            say(f"Resuming after round {state.rounds_used}.")
        with serving(charter, folder / SERVER_KEY, address, say) as hub:
            roster = Roster(hub, list(charter.public_keys), terms, wait, say)
            try:
                rounds = Rounds(state or State.first(terms, roster.first_images()), roster, folder / STATE, say)
            except InputError as error:
                roster.dismiss(f"the study cannot begin: {error}")
                raise
            while not rounds.state.is_finished:
                rounds.play(roster.gather(rounds.state.images))
            if rounds.state.steps == 0:
                warn("no round changed the model, which still has the starting weights")
            keep(rounds.state.model())
            rounds.state.model_copy(update={"is_delivered": True}).write(folder / STATE)
            roster.dismiss()


def _new_terms(charter: Charter, wishes: Wishes) -> Terms:
    privacy = charter.privacy
    epsilon = wishes.epsilon
    if epsilon is None and charter.served_epsilon:  # the sites may have been told it, and then accept no more
        epsilon = min(charter.served_epsilon, privacy.epsilon if privacy else math.inf)
    if epsilon is not None:
        privacy = replace(privacy, epsilon=epsilon) if privacy else Privacy(epsilon=epsilon)
    sites = len(charter.public_keys)
    least_sites = math.ceil(SHARE_OF_SITES * sites) if wishes.least_sites is None else wishes.least_sites
    if not 1 <= least_sites <= sites:
        raise InputError(f"--min-sites must be from 1 to the study's {sites} sites, got {least_sites}")
    rounds = (STEPS if privacy else ROUNDS) if wishes.rounds is None else wishes.rounds
    if not 1 <= rounds <= messages.MOST_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {messages.MOST_ROUNDS}, got {rounds}")
    footprint = "none" if privacy else "auto"  # to measure it would tell something about the images
    if wishes.footprint is not None and not is_auto(wishes.footprint):
        footprint = _footprint_name(wishes.footprint)
    return Terms(rounds=rounds, least_sites=least_sites, footprint=footprint, privacy=privacy)


def _footprint_name(text: str) -> str:
    return footprint_name(parse_footprint(text, rank=3)).removeprefix("1x" if text.lower().count("x") == 1 else "")


def _resumed_terms(state: State, wishes: Wishes, folder: Path) -> Terms:
    terms = state.terms
    footprint = wishes.footprint
    same = (
        wishes.rounds in (None, terms.rounds),
        wishes.epsilon in (None, terms.privacy and terms.privacy.epsilon),
        wishes.least_sites in (None, terms.least_sites),
        footprint is None or is_auto(footprint) or _footprint_name(footprint) == terms.footprint,
    )
    if not all(same):
        raise InputError(
            f"{folder}: this study has begun, and its settings cannot change. {terms.in_words()} "
            "Leave the options out to go on, or begin a new study in another folder"
        )
    return terms


class Rounds:
    """Each round moves the state on, and saves it."""

    def __init__(self, state: State, roster: Roster, path: Path, say: Callable[[str], None]) -> None:
        self.state = state
        self._roster = roster
        self._path = path
        self._say = say

    def play(self, sites: Collection[str]) -> None:
        """One round. With too few answers it is not used, and can be tried again."""
        state = self.state
        weights = messages.as_bytes(state.descent.weights)
        request = Round(terms=state.terms, images=state.images, number=state.rounds_used, weights=weights)
        outcome = (self._private if state.terms.privacy else self._plain)(sites, request)
        self._say(f"Round {request.number + 1} of {state.terms.rounds}: {outcome}.")

    def _move_to(self, state: State) -> None:
        state.write(self._path)
        self.state = state

    def _plain(self, sites: Collection[str], request: Round) -> str:
        answers = self._roster.ask(sites, request, Change)
        if len(answers) < request.terms.least_sites:
            return "too few sites answered, so it will be repeated"
        descent = self.state.descent
        changes = {}
        for site, answer in answers.items():
            change = messages.as_array(answer.change, len(descent.weights))
            if change is None or not np.isfinite(change).all() or answer.weight == 0:
                warn(f"site {site} sent an update that is not finite or not whole, which gets the weight zero")
            else:
                changes[site] = change
        if changes:
            weights = [answers[site].weight for site in changes]
            descent = descent.along(np.average(list(changes.values()), axis=0, weights=weights))
        has_moved = descent.steps > self.state.steps
        self._move_to(self.state.with_descent(descent).with_round_used())
        return ", ".join(sorted(changes)) if has_moved else "nothing usable came, so the model stays as it was"

    def _private(self, sites: Collection[str], request: Round) -> str:
        ready = self._roster.ask(sites, request, Ready)
        ready = {site: answer for site, answer in ready.items() if self._roster.is_still_there(site)}
        keys = [answer.key for answer in ready.values()]
        if len(set(keys)) < request.terms.least_sites:
            return "too few sites were ready, so it will be repeated"
        self._move_to(self.state.with_round_used())  # first, so that a crash cannot make it count for nothing
        answers = self._roster.ask(ready, Collect(number=request.number, keys=keys), Masked)
        descent = self.state.descent
        size = len(descent.weights)
        arrays = (messages.as_array(answer.values, size, WORD) for answer in answers.values())
        masked = [array for array in arrays if array is not None]
        if len(masked) < len(ready):
            return "a site dropped out, so the sum cannot be read and the round is given up"
        gradient = Grid(size, request.number).vector(unmasked_sum(masked))
        self._move_to(
            self.state.with_descent(descent.down(gradient, private_rate(request.number, request.terms.rounds)))
        )
        return ", ".join(sorted(ready))
