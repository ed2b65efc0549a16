"""Running a study. The server loads no TensorFlow, and sees no image."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from n2v.errors import InputError, Notice, StudyError, warn
from n2v.federated import messages
from n2v.federated.integers import WORD, Grid, unmasked_sum
from n2v.federated.link import POLL_SECONDS, Hub, serving
from n2v.federated.messages import (
    ANSWERS,
    LONGEST_TEXT,
    WEIGHT_TYPE,
    Collect,
    End,
    Greet,
    Images,
    Masked,
    Nothing,
    Ready,
    Refusal,
    Request,
    Round,
    Terms,
    Update,
    as_bytes,
    printable,
)
from n2v.federated.tickets import CHARTER, SERVER_KEY, Address, Charter, Record
from n2v.files import reserved
from n2v.footprint import footprint_name, is_auto, parse_footprint
from n2v.model.model import Model
from n2v.privacy.accounting import Privacy, guarantee_of, units_needed
from n2v.privacy.mechanism import Descent, as_vector, as_weights, private_rate
from n2v.privacy.training import STEPS

STATE = "state.json"
ROUNDS = 20  # without privacy. Their steps are as many as a CPU takes by default
SHARE_OF_SITES = 2 / 3  # that a round needs. Fewer would each have to add more noise
START_GRACE = 60  # seconds that a study with enough sites waits for the rest
END_GRACE = 25  # for a site that is just connecting anew, which takes up to 20 s

_Answer = TypeVar("_Answer")


class State(Record):
    """How far a study has come. It is written after every round, so that a killed server can go on.

    In a private study it follows from the noisy sums alone.
    """

    terms: Terms
    images: Images
    rounds_used: int
    """With those that were given up."""
    steps: int
    arrays: bytes
    """The weights and the optimizer's two."""
    is_delivered: bool = False
    """Whether the finished model was written."""

    @classmethod
    def first(cls, terms: Terms, images: Images) -> State:
        """With the starting weights."""
        model = images.recipe(terms).model
        empty = cls(terms=terms, images=images, rounds_used=0, steps=0, arrays=b"")
        return empty.with_descent(Descent.starting_at(as_vector(model.weights, model.graph)))

    @classmethod
    def saved_in(cls, folder: Path) -> State | None:
        """None before the first round."""
        path = folder / STATE
        return cls.read(path, "a study's state") if path.exists() else None

    @property
    def is_finished(self) -> bool:
        """Whether all rounds are used."""
        return self.rounds_used >= self.terms.rounds

    @property
    def descent(self) -> Descent:
        """The weights with their optimizer."""
        weights, momentum, energy = np.frombuffer(self.arrays, WEIGHT_TYPE).reshape(3, -1)
        return Descent(weights, momentum, energy, self.steps)

    def with_descent(self, descent: Descent) -> State:
        """After a step."""
        return self.model_copy(update={"arrays": as_bytes(np.stack(descent[:3])), "steps": descent.steps})

    def with_round_used(self) -> State:
        """Whatever comes of the round."""
        return self.model_copy(update={"rounds_used": self.rounds_used + 1})

    def model(self) -> Model:
        """The result so far."""
        model = self.images.recipe(self.terms, self.descent.weights).model
        model = replace(model, weights=as_weights(self.descent.weights, model.graph))
        if privacy := self.terms.privacy:
            run = replace(self.terms.spending(), steps=self.rounds_used)
            return replace(model, guarantee=guarantee_of([run], privacy.delta, privacy.unit))
        return model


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
        facts = f"a round cannot need {least_sites} of the study's {sites} sites"
        raise InputError(Notice("sites", facts, f"{{}} must be from 1 to {sites}", "min_sites"))
    rounds = (STEPS if privacy else ROUNDS) if wishes.rounds is None else wishes.rounds
    if not 1 <= rounds <= messages.MOST_ROUNDS:
        facts = f"a study cannot have {rounds} rounds"
        raise InputError(Notice("rounds", facts, f"{{}} must be from 1 to {messages.MOST_ROUNDS}", "rounds"))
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
        answers = self._roster.ask(sites, request, Update)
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
            mean = np.average(list(changes.values()), axis=0, weights=weights)
            # The last changes lead to weights that the sites have judged, and momentum would carry past those.
            descent = descent.along(mean, with_momentum=request.number < request.terms.rounds - 1)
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


class Roster:
    """Which sites are there, and have agreed to the terms. They come and go, and are greeted at each connection."""

    def __init__(self, hub: Hub, sites: Collection[str], terms: Terms, wait: float, say: Callable[[str], None]) -> None:
        self._hub = hub
        self._sites = sites
        self._terms = terms
        self._wait = wait
        self._say = say
        self._greeted: dict[str, str] = {}  # each with the mark of that connection
        self._present: dict[str, Images] = {}
        self._refusals: dict[str, str] = {}

    def ask(self, sites: Iterable[str], request: Request, expected: type[_Answer]) -> dict[str, _Answer]:
        """The answers of the expected kind."""
        answers: dict[str, _Answer] = {}
        message = request.model_dump_json().encode()
        is_quick = isinstance(request, Greet | End)  # a round may take any time, if it does at every site
        for site, content in self._hub.ask(sites, message, self._wait, from_now=is_quick).items():
            try:
                answer = ANSWERS.validate_json(content)
            except ValidationError:
                warn(f"site {site} sent a message that makes no sense, and is left out of the round")
                continue
            if isinstance(answer, expected):
                answers[site] = answer
            elif isinstance(answer, Refusal):
                self._leave_out(site, f"refuses: {printable(answer.reason)}")
        return answers

    def is_still_there(self, site: str) -> bool:
        """Whether it has the connection on which it was greeted."""
        return self._hub.online().get(site) == self._greeted[site]

    def _leave_out(self, site: str, why: str) -> None:
        self._present.pop(site, None)
        self._refusals[site] = f"Site {site} {why}"
        self._say(self._refusals[site])

    def first_images(self) -> Images:
        """Wait for the study to begin. Most sites decide the form, and the most correlated noise the footprint."""
        present = self.gather(None).values()
        form, _ = Counter(images.form for images in present).most_common(1)[0]
        return max((images for images in present if images.form == form), key=_footprint_size)

    def gather(self, images: Images | None) -> dict[str, Images]:
        """Wait until enough sites with such images are there. Before the study begins, wait a little for all."""
        least = self._terms.least_sites
        began = time.monotonic()
        enough_since = None
        said = ""
        while True:
            self._refresh(images)
            if len(self._sites) - len(self._refusals) < least:
                raise StudyError(f"too few sites are left for the study. {'. '.join(self._refusals.values())}")
            missing = ", ".join(site for site in self._sites if site not in self._present | self._refusals)
            if len(self._present) >= least:
                enough_since = enough_since or time.monotonic()
                if images or not missing or time.monotonic() - enough_since > min(START_GRACE, self._wait):
                    return dict(self._present)
                notice = f"Waiting a little for {missing}."
            else:
                count = f"{len(self._present)} of the {least} that a round needs"
                if time.monotonic() - began > self._wait:
                    raise StudyError(f"too few sites: {count}. Missing: {missing}. The same command goes on from here")
                notice = f"Too few sites so far: {count}. Waiting for {missing}."
            if notice != said:
                self._say(said := notice)
            time.sleep(POLL_SECONDS)

    def _refresh(self, images: Images | None) -> None:
        for site in [site for site in self._present if not self.is_still_there(site)]:
            del self._present[site]
            self._say(f"Site {site} has left.")
        new = {site: mark for site, mark in self._hub.online().items() if self._greeted.get(site) != mark}
        self._greeted |= new
        for site, own in self.ask(new, Greet(terms=self._terms), Images).items() if new else ():
            self._present[site] = own
            self._refusals.pop(site, None)
            self._say(f"Site {site} has joined.")
        for site, own in list(self._present.items()):
            if images and own.form != images.form:
                complaint = f"has images in {own.form}, but the study is in {images.form}"
                self.ask([site], End(complaint=f"it {complaint}"), Nothing)
                self._leave_out(site, complaint)

    def dismiss(self, complaint: str = "") -> None:
        """Tell the sites that the study has ended."""
        untold = set(self._sites) - set(self._refusals)
        deadline = time.monotonic() + min(END_GRACE, self._wait)
        while True:
            untold -= set(self.ask(untold, End(complaint=complaint[:LONGEST_TEXT]), Nothing))
            if not untold or time.monotonic() > deadline:
                return
            time.sleep(POLL_SECONDS)


def _footprint_size(images: Images) -> int:
    with suppress(InputError):
        return int(parse_footprint(images.footprint, images.rank).sum())
    return 0
