"""Taking part in a study, within the privacy that the site's own ledger allows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from n2v.config import Config
from n2v.errors import InputError, N2VError, Notice, StudyError, warn
from n2v.federated import messages
from n2v.federated.integers import Grid, Masker
from n2v.federated.link import Uplink
from n2v.federated.messages import Answer, Collect, End, Greet, Images, Masked, Nothing, Ready, Round, Terms, Update
from n2v.federated.tickets import Record, Ticket
from n2v.files import check_output, reserved
from n2v.footprint import footprint_name
from n2v.imaging.stack import check_pixels
from n2v.io.folders import real_path
from n2v.io.sources import announce
from n2v.model.model import Model, Spending, Unit, promise_in_words
from n2v.privacy.accounting import Privacy, epsilon_of, named_unit, units_needed
from n2v.privacy.mechanism import as_vector, as_weights
from n2v.privacy.training import UnitGradients, warn_if_useless
from n2v.privacy.units import Samples, units_of
from n2v.recipe import Recipe, choose
from n2v.recipe.methods import fitted_patch
from n2v.recipe.request import Budget, Request
from n2v.recipe.situation import check_are_images
from n2v.recipe.training_set import TrainingSet, trainable
from n2v.training.plan import plan_run
from n2v.training.start import hardware_of, sound_device

# So that every site has the same network, whatever its images are like.
SETTINGS = Config(time_context=0, channels="independent")
STEPS_IN_A_ROUND = 15  # without privacy: few enough that the sites' weights stay close, and can be averaged
_ROUNDING = 1e-9  # rounds that are added up one by one differ from their product by this

Say = Callable[[str], None]
Work = Callable[[np.ndarray, int], np.ndarray]
"""From the weights and the round's number to a site's part of that round."""


def join(ticket_path: Path, local: Request, say: Say, unit: Unit | None = None) -> None:
    """Answer the server until the study ends. ``unit`` is the privacy unit, if the site's user names it."""
    ticket = Ticket.read(ticket_path, "a ticket")
    uplink = Uplink(ticket, say)
    site = Site(local, Ledger(ticket_path, ticket.promise), say, unit)
    with uplink.connected():
        while True:
            try:
                request = messages.REQUESTS.validate_json(uplink.receive())
            except ValidationError as error:
                raise StudyError("the server's message makes no sense. Does it run the same release of n2v?") from error
            try:
                answer = site.answer(request)
            except N2VError as error:
                # Other errors may name local files.
                reason = str(error) if isinstance(error, StudyError) else "it cannot use its files or its device"
                uplink.answer(messages.Refusal(reason=reason).model_dump_json().encode())
                raise
            uplink.answer(answer.model_dump_json().encode())
            if isinstance(request, End):
                if request.complaint:
                    raise StudyError(f"the server sent this site away: {messages.printable(request.complaint)}")
                return


class _Prepared(NamedTuple):
    number: int
    words: np.ndarray
    masker: Masker


class Site:
    """What a site answers. Its images are checked before it connects."""

    def __init__(self, local: Request, ledger: Ledger, say: Say, unit: Unit | None = None) -> None:
        self._local = replace(local, config=SETTINGS)
        self._ledger = ledger
        self._say = say
        self._observations = trainable(self._local)
        self._stacks = [observation.stack_for() for observation in self._observations]
        announce([stack.image for stack in self._stacks])
        check_pixels(self._stacks)
        if self._stacks[0].channels > messages.MOST_CHANNELS:
            raise InputError(f"a study takes at most {messages.MOST_CHANNELS} channels. Are the axes right?")
        self._terms: Terms | None = None
        self._images: Images
        self._work: tuple[Images, int, Work] | None = None
        self._prepared: _Prepared | None = None
        self._named_unit = unit or named_unit(ledger.promised)
        self._units: list[Samples] = []
        if privacy := ledger.limit:
            self._find_units(privacy)
            warn_if_useless(self._observations)
        else:
            say(f"This ticket states no epsilon. Unless the server gives one, {messages.SERVER_CAN_READ}.")

    def _find_units(self, privacy: Privacy) -> None:
        """A site cannot choose another unit than the study's, since the model states one for all."""
        if self._named_unit not in (None, privacy.unit):
            facts = f"the study's privacy unit is {privacy.unit!r}, not {self._named_unit!r}"
            advice = "Ask for a study that was begun with that unit. With {}, a folder of numbered files is one image"
            raise InputError(Notice("privacy_unit", facts, advice, "axes"))
        self._units = units_of(self._stacks, self._named_unit if privacy.unit == "image" else privacy.unit)
        self._say(f"This site has {len(self._units)} unit(s), each one {privacy.unit}.")

    def answer(self, request: messages.Request) -> Answer:
        """Raises a StudyError for what it refuses."""
        match request:
            case Greet():
                return self._agree(request.terms)
            case Round():
                return self._take_part(request)
            case Collect():
                return self._hand_over(request)
        return Nothing()

    def _agree(self, terms: Terms) -> Images:
        self._ledger.agree(terms)  # for each round, so that the others do not work for one that this site must refuse
        if terms == self._terms:
            return self._images
        self._say(terms.in_words())
        footprint = terms.footprint
        if terms.privacy:
            if not self._units:  # only now is the study known to be private
                self._find_units(terms.privacy)
                if footprint == "none":
                    warn_if_useless(self._observations)
            self._say(f"To gain anything, the sites together need about {units_needed(terms.spending())} units.")
        elif self._named_unit:
            raise StudyError("this site was given a privacy unit, and the study has no differential privacy")
        else:
            local = replace(
                self._local, footprint=terms.footprint, budget=Budget(steps=terms.rounds * STEPS_IN_A_ROUND)
            )
            self._training_set = TrainingSet(local)
            self._own_recipe = choose(self._training_set, local)
            footprint = footprint_name(max(self._own_recipe.model.footprints, key=np.sum))
        check_are_images(self._stacks)
        first = self._stacks[0]
        self._images = Images.model_validate({"rank": first.rank, "channels": first.channels, "footprint": footprint})
        self._terms = terms
        self._work = self._prepared = None
        return self._images

    def _take_part(self, request: Round) -> Update | Ready:
        terms = request.terms
        own = self._agree(terms)
        if request.images.form != own.form or request.number >= terms.rounds:
            raise StudyError(f"the server asks for a round that does not fit images in {own.form}")
        if self._work is None or self._work[0] != request.images:
            recipe = request.images.recipe(terms, messages.as_array(request.weights, len(request.weights) // 4))
            size = len(as_vector(recipe.model.weights, recipe.model.graph))
            self._work = (request.images, size, self._worker(recipe, terms))
        _, size, work = self._work
        weights = messages.as_array(request.weights, size)
        if weights is None:
            raise StudyError("the server's weights do not fit the network. Does it run the same release of n2v?")
        result = work(weights, request.number)
        self._say(f"Round {request.number + 1} of {terms.rounds}.")
        if terms.privacy:
            grid = Grid(size, request.number)
            words = grid.with_noise(grid.rounded(result), terms.spending().noise_multiplier, terms.least_sites)
            self._prepared = _Prepared(request.number, words, Masker())
            return Ready(key=self._prepared.masker.key)
        if not np.isfinite(result).all():
            warn("local training diverged, so this site counts for nothing in this round")
            return Update(change=messages.as_bytes(np.zeros(size)), weight=0)
        return Update(change=messages.as_bytes(result), weight=sum(stack.pixels for stack in self._stacks))

    def _worker(self, recipe: Recipe, terms: Terms) -> Work:
        """Only this loads TensorFlow."""
        if terms.privacy is None:
            return _local_training(self._own_recipe, self._training_set, recipe.model, self._local.device)
        if terms.footprint != "none":
            warn_if_useless(self._observations, recipe.model.footprints[0])
        gradients = UnitGradients(recipe, self._units, self._local.device)
        return lambda weights, _: gradients.clipped_sum(weights, sampling_rate=1.0)

    def _hand_over(self, request: Collect) -> Masked | Nothing:
        prepared = self._prepared
        self._prepared = None  # under two sets of masks, it could be told from the others
        terms = self._terms
        if not (terms and prepared and prepared.number == request.number and prepared.masker.key in request.keys):
            return Nothing()
        if len(set(request.keys)) < terms.least_sites:
            raise StudyError(
                f"the server asks for a sum of fewer than {terms.least_sites} sites, with too little noise"
            )
        try:
            masked = prepared.masker.masked(prepared.words, request.keys)
        except ValueError:
            return Nothing()
        self._ledger.spend(terms.spending())
        return Masked(values=masked.tobytes())


def _local_training(own: Recipe, images: TrainingSet, shared: Model, device: str | None) -> Work:
    """How a round's ordinary steps move the weights. The rounds are one long run, whose optimizer keeps its state.

    The site trains them for its own noise. In the last round it keeps as much of the whole study's change as helps it.
    """
    from n2v.network import device as devices
    from n2v.training.loop import Training
    from n2v.training.weights import HelpfulShare

    wanted = devices.choose(device)
    own = own.sized_for(hardware_of(wanted))
    graph = shared.graph
    course = replace(own.course, patch=fitted_patch(own.course.patch, own.course.patch, graph))
    start = shared.told_of(images.noise)
    # The measured noise judges the run, even under a given footprint, since prediction tells the model that one.
    noise = tuple(images.noise)
    recipe = Recipe(
        replace(own.model, graph=graph, weights=start.weights, steering=start.steering, noise=noise), course
    )
    plan = replace(plan_run(recipe, images, hardware_of(wanted)), validation=[], feeding_threads=0)
    training = Training(plan, sound_device(wanted, recipe), [])

    def change(weights: np.ndarray, round_number: int) -> np.ndarray:
        training.set_weights(replace(shared, weights=as_weights(weights, graph)).told_of(images.noise).weights)
        training.position.step = round_number * STEPS_IN_A_ROUND
        training.finished = False
        model = training.run(until_step=(round_number + 1) * STEPS_IN_A_ROUND)
        if training.finished:
            model = HelpfulShare(start.weights).after_run(training, model)
        if shared.steering:
            model = model.told(shared.steering.colours)
        return np.asarray(as_vector(model.weights, graph) - weights)

    return change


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
