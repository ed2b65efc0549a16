"""A study among several sites: a real server, and sites that are processes or threads on loopback."""

import errno
import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy.ndimage import uniform_filter, uniform_filter1d
from support import COMMAND, gain, ignoring, need, noisy, slow, unavailable, wait_until

import n2v

need("flwr", "opendp", "dp_accounting")

import httpx

from n2v.errors import StudyError
from n2v.federated import link, messages, server, site
from n2v.federated.integers import Grid, Masker, unmasked_sum
from n2v.federated.server import State
from n2v.federated.tickets import Address, Charter, Ticket, create_study
from n2v.observing.observation import observe
from n2v.privacy.mechanism import Descent
from n2v.recipe.request import Request

IMAGES = noisy((3, 48, 48), "SYX")[0]
EPSILON_5 = n2v.Privacy(epsilon=5)


def request_for(images, axes="SYX"):
    return Request(observations=[observe(images, axes=axes)])


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return Address(host="127.0.0.1", port=listener.getsockname()[1])


class Study:
    """The server and each site run in a thread."""

    def __init__(self, folder, sites="abc", privacy=None, address=None):
        self.folder = folder
        self.address = address or free_address()
        create_study(folder, self.address, list(sites), privacy)
        self.said, self.errors, self.models, self.threads = [], {}, [], []

    def _start(self, name, work, *arguments):
        def run():
            try:
                work(*arguments, self.said.append)
            except n2v.N2VError as error:
                self.errors[name] = str(error)

        self.threads.append(threading.Thread(target=run, name=name, daemon=True))
        self.threads[-1].start()

    def serve(self, wait=20, **wishes):
        self._start("server", server.serve, self.folder, server.Wishes(**wishes), wait, self.models.append)

    def join(self, names, images=IMAGES, axes="SYX", folder=None):
        for name in names:
            self._start(name, site.join, (folder or self.folder) / f"{name}.ticket", request_for(images, axes))

    def finish(self):
        wait_until(lambda: not any(thread.is_alive() for thread in self.threads))


@pytest.fixture
def parts(monkeypatch):
    """By site, a value that stands in for all of its work."""
    values = {}

    def worker(self, recipe, terms):
        name = threading.current_thread().name
        return lambda weights, number: np.full(len(weights), values.get(name, 0.0))

    monkeypatch.setattr(site.Site, "_worker", worker)
    return values


@pytest.fixture
def sent(monkeypatch):
    answers = []
    answer = link.Uplink.answer
    monkeypatch.setattr(link.Uplink, "answer", lambda self, content: answers.append(content) or answer(self, content))
    return answers


def moved(study):
    state = State.saved_in(study.folder)
    return state.descent.weights - State.first(state.terms, state.images).descent.weights


# The arithmetic


def test_masks_cancel_only_among_all_sites():
    words = np.random.default_rng(0).integers(-1000, 1000, (3, 5000))
    maskers = [Masker() for _ in words]
    masked = [masker.masked(own, [other.key for other in maskers]) for masker, own in zip(maskers, words, strict=True)]
    assert np.array_equal(unmasked_sum(masked).view("i4"), words.sum(axis=0))
    for some in (masked[:1], masked[:2]):
        assert unmasked_sum(some).std() == pytest.approx(2**32 / 12**0.5, rel=0.05)


def test_rounding_keeps_the_sum_and_its_sensitivity():
    grid = Grid(5000, round_number=3)
    rng = np.random.default_rng(0)
    for total in (np.zeros(5000), rng.normal(size=5000), 1e6 * np.eye(5000)[0], np.full(5000, 1e6 / 5000**0.5)):
        assert np.abs(grid.vector(grid.rounded(total)) - total).max() < 2 * grid.spacing
        unit = rng.normal(size=5000)
        difference = grid.rounded(total + unit / np.linalg.norm(unit)) - grid.rounded(total)
        assert 0.98 * grid.sensitivity < np.linalg.norm(difference) <= grid.sensitivity


def test_the_shares_of_the_fewest_sites_make_the_whole_noise():
    grid = Grid(20_000, round_number=0)
    shares = [grid.with_noise(np.zeros(grid.size, int), 3.0, least_sites=2) for _ in range(2)]
    assert grid.vector(unmasked_sum(shares)).std() == pytest.approx(3 * grid.sensitivity * grid.spacing, rel=0.03)


def test_an_aggregate_that_is_not_finite_leaves_the_optimizer_as_it_was():
    descent = Descent.starting_at(np.ones(4, "f4")).along(np.ones(4))
    for wrong in (np.nan, np.inf, 1e300):
        assert descent.along(np.full(4, wrong)) is descent


# Studies in threads


def test_the_server_takes_the_mean_by_pixels(tmp_path, parts):
    parts.update(a=0.004, b=-0.002)
    study = Study(tmp_path, "ab")
    study.join("a")
    study.join("b", IMAGES[:1])
    study.serve(rounds=1)
    study.finish()
    assert study.errors == {}
    assert moved(study) == pytest.approx(0.0025, abs=1e-6)


@ignoring("not finite", "diverged", "no round changed")
@pytest.mark.parametrize("is_honest", [True, False])
@pytest.mark.parametrize(("values", "expected"), [((0.001, np.nan), 0.001), ((np.inf, np.nan), 0)])
def test_a_site_that_sends_nan_counts_for_nothing(tmp_path, parts, monkeypatch, is_honest, values, expected):
    parts.update(zip("ab", values, strict=True))
    if not is_honest:
        answer = site.Site.answer

        def unchecked(self, request):
            if not isinstance(request, messages.Round):
                return answer(self, request)
            change = np.full(len(request.weights) // 4, parts[threading.current_thread().name])
            return messages.Update(change=messages.as_bytes(change), weight=1)

        monkeypatch.setattr(site.Site, "answer", unchecked)
    study = Study(tmp_path, "ab")
    study.join("ab")
    study.serve(rounds=1)
    study.finish()
    assert study.errors == {}
    assert moved(study) == pytest.approx(expected, abs=1e-6)


def test_a_study_that_only_harms_ends_at_its_start(tmp_path):
    # With no footprint, training learns to copy this noise.
    truth = noisy((3, 128, 128), "SYX")[1]
    study = Study(tmp_path, "a")
    study.join("a", truth + uniform_filter(np.random.default_rng(1).normal(0, 45, truth.shape), (1, 3, 3)))
    study.serve(rounds=2, footprint="none", wait=120)
    study.finish()
    assert (study.errors, State.saved_in(tmp_path).steps) == ({}, 2)
    assert moved(study) == pytest.approx(0, abs=1e-6)


def test_the_weights_of_the_most_channels_fit_into_a_message():
    for rank in (2, 3):
        state = State.first(greeting(None).terms, messages.Images(rank=rank, channels=1, footprint="none"))
        change = messages.Update(change=messages.as_bytes(state.descent.weights), weight=1)
        assert messages.MOST_CHANNELS * len(change.model_dump_json()) < link.MOST_BYTES


def test_a_wrong_ticket_and_any_other_request_are_turned_away(tmp_path, parts):
    study = Study(tmp_path / "real", "a")
    other = Study(tmp_path / "other", "xy", address=study.address)
    real = Ticket.read(study.folder / "a.ticket", "")
    forged = Ticket.read(other.folder / "y.ticket", "").model_copy(
        update={"server_certificate": real.server_certificate}
    )
    forged.write(other.folder / "y.ticket")
    study.serve(rounds=1)
    study.join("xy", folder=other.folder)
    wait_until(lambda: len(study.errors) == 2)
    assert "has another key" in study.errors["x"]
    assert "does not accept this ticket" in study.errors["y"]

    tls = ssl.create_default_context(cadata=real.server_certificate)
    tls.check_hostname = False
    tls.verify_flags = 0
    key = {
        "flwr-public-key": link.base64.b64encode(
            Charter.read(study.folder / "study.json", "").public_keys["a"].encode()
        )
    }
    with httpx.Client(base_url=f"https://{study.address}", verify=tls, headers=key, trust_env=False) as client:
        for path in ("/docs", "/v1/control/start-run", "/v1/fleet/get-fab", "/v1/fleet/register-node"):
            assert client.post(path).status_code == 404
        unsigned = client.post("/v1/fleet/pull-messages", headers={"content-type": "application/protobuf"})
        assert unsigned.status_code == 401
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(link, "MOST_BYTES", 10)
            assert client.post("/v1/fleet/push-messages", content=bytes(11)).status_code == 413
    study.join("a")
    study.finish()
    assert len(study.models) == 1


def test_a_finished_study_whose_model_was_not_written_is_not_begun_again(tmp_path, parts):
    def full(_):
        raise n2v.FileError("the disk is full")

    study = Study(tmp_path, "a")
    study.join("a")
    with pytest.raises(n2v.FileError):
        server.serve(tmp_path, server.Wishes(rounds=1), 20, full, study.said.append)
    study.serve()
    study.finish()
    assert (len(study.models), study.said.count("Round 1 of 1: a.")) == (1, 1)


def test_sites_are_told_if_the_study_cannot_begin(tmp_path):
    study = Study(tmp_path, "a", EPSILON_5)
    study.join("a")
    study.serve(footprint="3x3x3")
    study.finish()
    assert "cannot begin" in study.errors["a"]


def test_too_few_sites_give_a_message(tmp_path):
    study = Study(tmp_path)
    study.serve(wait=0.5)
    study.finish()
    assert "too few sites: 0 of the 2" in study.errors["server"]
    assert "Missing: a, b, c" in study.errors["server"]


def test_a_site_with_other_images_is_sent_away(tmp_path, parts):
    study = Study(tmp_path)
    study.join("ab")
    study.join("c", axes="CYX")
    study.serve(rounds=1)
    study.finish()
    assert list(study.errors) == ["c"]
    assert "3 channel(s), but the study is in 2D with 1" in study.errors["c"]


def test_a_site_refuses_weaker_privacy_and_more_rounds_than_its_ticket_allows(tmp_path, parts):
    study = Study(tmp_path, "a", EPSILON_5)
    for epsilon, complaint in ((8, "the study is weaker"), (5, ""), (5, "is used up")):
        (tmp_path / "state.json").unlink(missing_ok=True)
        study.errors.clear()
        study.serve(rounds=2, epsilon=epsilon)
        study.join("a")
        study.finish()
        assert [complaint in study.errors[name] for name in study.errors] == [True] * (2 if complaint else 0)
    assert len(study.models) == 1


def test_a_site_hands_its_sum_over_once_and_not_among_too_few(tmp_path, parts):
    own = site.Site(request_for(IMAGES), site.Ledger(tmp_path / "t", None), print)
    terms = messages.Terms(rounds=3, least_sites=2, footprint="none", privacy=EPSILON_5)
    state = State.first(terms, own.answer(messages.Greet(terms=terms)))
    request = messages.Round(
        terms=terms, images=state.images, number=0, weights=messages.as_bytes(state.descent.weights)
    )
    collect = messages.Collect(number=0, keys=[own.answer(request).key, Masker().key])
    assert [own.answer(collect).kind for _ in range(2)] == ["masked", "nothing"]
    with pytest.raises(StudyError, match="fewer than 2 sites"):
        own.answer(messages.Collect(number=0, keys=[own.answer(request).key] * 2))


def test_a_round_that_a_site_drops_out_of_is_spent_and_given_up(tmp_path, parts, monkeypatch):
    answer = site.Site.answer

    def failing(self, request):
        fails = isinstance(request, messages.Collect) and request.number == 0 and threading.current_thread().name == "a"
        return messages.Nothing() if fails else answer(self, request)

    monkeypatch.setattr(site.Site, "answer", failing)
    study = Study(tmp_path, "ab", EPSILON_5)
    study.join("ab")
    study.serve(rounds=2)
    study.finish()
    assert (State.saved_in(tmp_path).steps, study.models[0].guarantee.to_dict()["steps"]) == (1, 2)


@pytest.mark.parametrize("privacy", [None, EPSILON_5])
def test_no_pixel_is_in_anything_sent(tmp_path, sent, privacy):
    study = Study(tmp_path, "ab", privacy)
    study.join("ab")
    study.serve(rounds=1, wait=120)
    study.finish()
    assert study.errors == {}
    size = len(State.saved_in(tmp_path).descent.weights)
    answers = [messages.ANSWERS.validate_json(content) for content in sent]
    assert {answer.kind for answer in answers} == {
        "images",
        "nothing",
        *(("ready", "masked") if privacy else ("change",)),
    }
    pixels = IMAGES.ravel() - IMAGES.mean()
    for answer in answers:
        payload = getattr(answer, "change", getattr(answer, "values", b""))
        assert len(payload) in (0, 4 * size)
        assert len(answer.model_dump_json(exclude={"change", "values"})) < 80
        if payload:  # no stretch of it resembles the images, at any scale
            values = np.frombuffer(payload, "u4" if privacy else "f4").astype(float)
            values = np.sign(values - np.median(values))
            assert np.abs(np.correlate(values, np.sign(pixels[:2304]))).max() < 0.25 * 2304
            assert not any(row[:2].tobytes() in payload for row in IMAGES.reshape(-1, 48))


def test_a_finished_private_study_only_writes_its_model_again(tmp_path, parts):
    study = Study(tmp_path, "a")
    study.join("a")
    study.serve(rounds=1, epsilon=5)
    study.finish()
    for epsilon in (5, None):
        study.join("a")
        study.serve(epsilon=epsilon)
        study.finish()
    assert (study.errors, study.said.count("Round 1 of 1.")) == ({}, 1)
    assert [(model.fingerprint, model.guarantee) for model in study.models] == [
        (study.models[0].fingerprint, study.models[0].guarantee)
    ] * 3
    for epsilon, complaint in ((5, "is used up"), (None, "is used up"), (8, "the study is weaker")):
        (tmp_path / "state.json").unlink(missing_ok=True)
        study.join("a")
        study.serve(rounds=1, epsilon=epsilon)
        study.finish()
        assert complaint in study.errors.pop("a")
    assert study.said.count("Round 1 of 1.") == 1


@pytest.mark.parametrize(("promised", "served", "kept"), [(None, 5, 5), (EPSILON_5, 2, 2), (EPSILON_5, 8, 5)])
def test_a_server_that_restarts_before_the_first_round_keeps_its_epsilon(tmp_path, promised, served, kept):
    study = Study(tmp_path, "a", promised)
    for epsilon in (served, None):
        study.said.clear()
        study.serve(wait=0, epsilon=epsilon)
        study.finish()
    assert f"with epsilon {kept} " in study.said[0]


def test_the_server_listens_where_it_is_told(tmp_path):
    study = Study(tmp_path, "a", address=Address.parse("192.0.2.7:8443"))
    with mock.patch("socket.create_server", side_effect=OSError(errno.EADDRNOTAVAIL, "not here")) as create:
        for listen in (None, "0.0.0.0", "[::1]:9000"):
            study.serve(listen=listen)
            study.finish()
    assert [call.args[0] for call in create.call_args_list] == [("192.0.2.7", 8443), ("0.0.0.0", 8443), ("::1", 9000)]
    assert "listen=" in study.errors["server"]
    own = free_address()
    study.serve(wait=0, listen=str(own))
    study.finish()
    assert study.said[-1] == f"Listening on {own}."


# A site by itself


def site_of(ticket, promised=None, images=IMAGES, unit=None):
    """Each call is a restart."""
    return site.Site(request_for(images), site.Ledger(ticket, promised), print, unit)


def greeting(privacy, rounds=2):
    return messages.Greet(terms=messages.Terms(rounds=rounds, least_sites=1, footprint="none", privacy=privacy))


def play(own, terms, number):
    state = State.first(terms, messages.Images(rank=2, channels=1, footprint="none"))
    weights = messages.as_bytes(state.descent.weights)
    return own.answer(messages.Round(terms=terms, images=state.images, number=number, weights=weights))


@pytest.mark.parametrize("promised", [None, n2v.Privacy(epsilon=9, delta=1e-3)])
@pytest.mark.parametrize(
    "weaker", [None, n2v.Privacy(epsilon=6), n2v.Privacy(epsilon=1, delta=1e-4), n2v.Privacy(epsilon=5, unit="file")]
)
def test_a_site_never_goes_below_what_it_was_told(tmp_path, promised, weaker):
    own = site_of(tmp_path / "t", promised)
    own.answer(greeting(EPSILON_5))
    for asked in (own, site_of(tmp_path / "t", promised)):
        with pytest.raises(StudyError, match="the study is weaker"):
            asked.answer(greeting(weaker))
        with pytest.raises(StudyError, match="the study is weaker"):
            play(asked, greeting(weaker).terms, 0)
    assert own.answer(greeting(n2v.Privacy(epsilon=4, unit="image"), rounds=3)).kind == "images"


@pytest.mark.parametrize("promised", [None, slow(EPSILON_5)])
def test_a_site_with_nothing_left_refuses_before_it_is_ready(tmp_path, parts, promised):
    terms = greeting(EPSILON_5).terms
    for _ in range(terms.rounds):
        own = site_of(tmp_path / "t", promised)
        assert own.answer(messages.Collect(number=0, keys=[play(own, terms, 0).key])).kind == "masked"
    for asked in (own, site_of(tmp_path / "t", promised)):
        with pytest.raises(StudyError, match="is used up"):
            play(asked, terms, 1)


def test_a_link_to_a_ticket_has_the_same_ledger_and_a_damaged_one_is_not_begun_anew(tmp_path):
    site_of(tmp_path / "t").answer(greeting(EPSILON_5))
    try:
        (tmp_path / "link").symlink_to(tmp_path / "t")
    except OSError:
        unavailable("this user may not make links")
    with pytest.raises(StudyError, match="the study is weaker"):
        site_of(tmp_path / "link").answer(greeting(None))
    (tmp_path / "t.spent").write_text("")
    with pytest.raises(n2v.InputError, match="damaged"):
        site_of(tmp_path / "t")


def test_a_site_hears_of_correlated_noise_as_soon_as_it_knows_of_privacy(tmp_path):
    smeared = uniform_filter1d(np.random.default_rng(0).normal(100, 10, (3, 96, 96)), 3)
    with pytest.warns(n2v.N2VWarning, match="correlated"):
        site_of(tmp_path / "t", EPSILON_5, smeared)
    own = site_of(tmp_path / "u", None, smeared)
    with pytest.warns(n2v.N2VWarning, match="correlated"):
        own.answer(greeting(EPSILON_5))


def test_a_site_that_names_a_unit_refuses_a_study_without_privacy(tmp_path):
    with pytest.raises(StudyError, match="no differential privacy"):
        site_of(tmp_path / "t", unit="image").answer(greeting(None))


def test_a_site_whose_ticket_has_no_epsilon_settles_its_unit_at_the_greeting(tmp_path):
    with pytest.warns(n2v.N2VWarning, match="not named"):
        own = site.Site(request_for(IMAGES, axes=None), site.Ledger(tmp_path / "t", None), print)
    with pytest.raises(n2v.InputError, match="in doubt"):
        own.answer(greeting(EPSILON_5))


@pytest.fixture
def unconnected(monkeypatch):
    monkeypatch.setattr(link.Uplink, "connected", mock.Mock(side_effect=StudyError("it would connect now")))


@pytest.mark.parametrize(
    ("at_init", "at_join", "outcome"),
    [
        (None, None, "in doubt"),
        ("release 2", None, "in doubt"),
        ("release 2", "image", "2 unit(s)"),
        (None, "image", "2 unit(s)"),
        ("image", None, "2 unit(s)"),
        ("folder", None, "1 unit(s)"),
        (None, "folder", "the study's privacy unit is 'image'"),
        ("folder", "image", "the study's privacy unit is 'folder'"),
        (None, "patient", "must be image, file or folder"),
    ],
)
def test_a_site_settles_its_unit_before_it_connects(cli, unconnected, at_init, at_join, outcome):
    def naming(unit):
        return ("--privacy-unit", unit.replace("release 2", "image")) if unit else ()

    for z in range(2):
        n2v.write(f"anna/z{z}.tif", IMAGES[z])
    cli("federate", "init", "s", "--address", "localhost:8443", "--sites", "a", "--epsilon", 5, *naming(at_init))
    if at_init == "release 2":
        ticket = json.loads(Path("s/a.ticket").read_text())
        del ticket["is_unit_named"]
        Path("s/a.ticket").write_text(json.dumps(ticket))
    said = cli("federate", "join", "s/a.ticket", "anna", *naming(at_join))[2]
    assert (outcome in said, "would connect" in said) == (True, "unit(s)" in outcome), said


@pytest.mark.parametrize("options", [(), ("--epsilon", 5)])
def test_init_and_join_say_when_the_server_can_read_updates(cli, unconnected, options):
    n2v.write("a.tif", IMAGES, axes="SYX")
    begun = cli("federate", "init", "s", "--address", "localhost:8443", "--sites", "a", *options)[2]
    joined = cli("federate", "join", "s/a.ticket", "a.tif")[2]
    terms = greeting(EPSILON_5 if options else None).terms.in_words()
    assert ["the server can read" in said for said in (begun, joined, terms)] == [not options] * 3


# Studies in processes


@pytest.fixture
def start(tmp_path):
    processes = []

    def run(*arguments):
        with (tmp_path / f"{len(processes)}.log").open("w") as log:
            process = subprocess.Popen([*COMMAND, "federate", *map(str, arguments)], cwd=tmp_path, stderr=log)
        process.log = Path(log.name)
        processes.append(process)
        return process

    yield run
    for process in processes:
        with suppress(OSError), process:
            process.kill()


@pytest.mark.slow
def test_a_study_outlasts_a_killed_site_and_a_killed_server(tmp_path, cli, start):
    assert cli("federate", "init", "s", "--address", free_address(), "--sites", "a,b,c", "--epsilon", 5)[0] == 0
    n2v.write("images.tif", IMAGES, axes="SYX")
    serving = ("serve", "s", "-o", "m.n2v", "--rounds", 4, "--wait", 200)
    first = start(*serving)
    a, b, c = (start("join", f"s/{name}.ticket", "images.tif") for name in "abc")
    wait_until(lambda: "Round 1 of 4: a, b, c" in first.log.read_text())
    c.kill()
    wait_until(lambda: " of 4: a, b.\n" in first.log.read_text())
    first.kill()
    first.wait()
    used = State.saved_in(tmp_path / "s").rounds_used
    second = start(*serving)
    returned = start("join", "s/c.ticket", "images.tif")
    assert [process.wait(150) for process in (second, a, b, returned)] == [0] * 4, second.log.read_text()
    assert f"Resuming after round {used}" in second.log.read_text()
    assert (tmp_path / "s/a.ticket.spent").read_text().count("noise_multiplier") <= 4
    model = n2v.load("m.n2v")
    assert (model.privacy["steps"], 4.9 < model.privacy["epsilon"] <= 5) == (4, True)
    image, truth = noisy((64, 64), seed=1)
    assert gain(model.predict(image, smooth=True, progress=False), image, truth) > 5
    if sys.platform != "win32":
        assert {path.stat().st_mode & 0o077 for path in (tmp_path / "s").iterdir()} == {0}


def test_mistakes_in_the_commands_get_a_message(cli):
    assert cli("federate", "init", "s", "--address", "localhost:8443", "--sites", "a,b")[0] == 0
    for arguments, cause in (
        (("init", "s", "--address", "localhost:1", "--sites", "a"), "holds a study already"),
        (("init", "t", "--address", "localhost", "--sites", "a"), "HOST:PORT"),
        (("init", "t", "--address", "localhost:1", "--sites", "../a"), "letters, digits"),
        (("init", "t", "--address", "localhost:1", "--sites", "a,A"), "same name"),
        (("serve", "t", "-o", "m.n2v"), "cannot be read"),
        (("serve", "s", "-o", "s/a.ticket", "--overwrite"), "a.ticket"),
        (("serve", "s", "-o", "m.n2v", "--min-sites", 3), "from 1 to"),
        (("serve", "s", "-o", "m.n2v", "--rounds", 0), "--rounds must"),
        (("serve", "s", "-o", "m.n2v", "--listen", "localhost:port"), "HOST:PORT"),
        (("join", "s/a.ticket", "absent.tif"), "absent.tif"),
    ):
        status, _, said = cli("federate", *arguments)
        assert (status, cause in said) == (2, True), said
