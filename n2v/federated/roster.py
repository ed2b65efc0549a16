"""Which sites are there, and have agreed to the terms."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from n2v.errors import InputError, StudyError, warn
from n2v.federated.link import POLL_SECONDS, Hub
from n2v.federated.messages import (
    ANSWERS,
    LONGEST_TEXT,
    End,
    Greet,
    Images,
    Nothing,
    Refusal,
    Request,
    Terms,
    printable,
)
from n2v.footprint import parse_footprint

START_GRACE = 60  # seconds that a study with enough sites waits for the rest
END_GRACE = 25  # for a site that is just connecting anew, which takes up to 20 s

_Answer = TypeVar("_Answer")


class Roster:
    """A site may come and go at any time. It is greeted each time that it connects."""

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
