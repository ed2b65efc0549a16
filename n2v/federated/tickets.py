"""The files of a study: the server's key, its charter, and a ticket for each site."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from pydantic import BaseModel, ConfigDict, ValidationError

from n2v.errors import FileError, InputError, OutputExistsError
from n2v.files import atomic, writing
from n2v.privacy.accounting import DEFAULT_UNIT, Privacy, named_unit

OWNER_ONLY = 0o600


class Record(BaseModel):
    """A file or a message: checked JSON, and never code. A field that is unknown, or of the wrong type, is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    def write(self, path: Path) -> None:
        """Write a file that only its owner can read."""
        write_secret(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        """Read such a file. ``what`` is its name in messages."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise FileError(f"{path}: {what} cannot be read ({error.strerror})") from error
        except ValidationError as error:
            raise InputError(f"{path}: damaged, or not {what} ({error.errors()[0]['msg']})") from error


def write_secret(path: Path, content: bytes) -> None:
    """Nobody else can read the file at any moment."""
    with atomic(path) as partial:
        partial.touch(OWNER_ONLY, exist_ok=False)
        partial.write_bytes(content)


CHARTER = "study.json"
SERVER_KEY = "server.pem"
MOST_SITES = 200  # a round with masks takes time as the square of their number
_SITE_NAME = re.compile(r"\w[\w.-]{0,63}")
_LIFETIME = timedelta(days=3650)
_CLOCK_ERROR = timedelta(days=1)


class Address(Record):
    """Where the sites reach the server."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int | None = None) -> Address:
        """From HOST:PORT."""
        try:
            parts = urlsplit(f"//{text}")
            port = default_port if parts.port is None else parts.port
            if parts.hostname and port and parts.netloc == text and not re.search(r"[@\s]", text):
                return cls(host=parts.hostname, port=port)
        except ValueError:
            pass
        raise InputError(f"the address must be HOST:PORT, such as imaging.example.org:8443; got {text!r}")

    @property
    def is_loopback(self) -> bool:
        """Whether only this computer can reach it."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Ticket(Record):
    """All that a site needs to take part."""

    site: str
    address: Address
    privacy: Privacy | None
    server_certificate: str
    private_key: str
    is_unit_named: bool = False
    """The unit is stored as "image" also where nobody chose it."""

    @property
    def promise(self) -> Privacy | None:
        """The weakest privacy that the site accepts."""
        if self.privacy and self.privacy.unit == "image" and not self.is_unit_named:
            return replace(self.privacy, unit=DEFAULT_UNIT)
        return self.privacy


class Charter(Record):
    """What the server knows of the tickets."""

    address: Address
    privacy: Privacy | None
    public_keys: dict[str, str]
    """By site."""
    served_epsilon: float | None = None
    """The last that ``serve`` was given. Sites hear of it before any round is saved."""


def create_study(folder: Path, address: Address, sites: Sequence[str], privacy: Privacy | None) -> list[Path]:
    """Write the server's files and the tickets, and return the tickets' paths."""
    _check_names(sites)
    paths = [folder / f"{site}.ticket" for site in sites]
    if any(path.exists() for path in (folder / CHARTER, *paths)):
        raise OutputExistsError(f"{folder}: holds a study already, whose tickets new keys would void. Use a new folder")
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    server_key = _new_key()
    certificate = _self_signed(server_key)
    write_secret(folder / SERVER_KEY, (_private_text(server_key) + certificate).encode())
    public_keys = {}
    for site, path in zip(sites, paths, strict=True):
        key = _new_key()
        public_keys[site] = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
        ticket = Ticket(
            site=site,
            address=address,
            privacy=privacy,
            server_certificate=certificate,
            private_key=_private_text(key),
            is_unit_named=bool(named_unit(privacy)),
        )
        ticket.write(path)
    Charter(address=address, privacy=privacy, public_keys=public_keys).write(folder / CHARTER)
    return paths


def _check_names(sites: Sequence[str]) -> None:
    if not 1 <= len(sites) <= MOST_SITES:
        raise InputError(f"a study has 1 to {MOST_SITES} sites, got {len(sites)}")
    for site in sites:
        if not _SITE_NAME.fullmatch(site):
            raise InputError(f"a site's name names its ticket, so it takes letters, digits, - and _; got {site!r}")
    if len({site.casefold() for site in sites}) < len(sites):
        raise InputError("two sites have the same name")


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _private_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _self_signed(key: ec.EllipticCurvePrivateKey) -> str:
    """A site trusts this one certificate and no authority, so it need not name a host."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "n2v study")])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_ERROR,
        not_valid_after=now + _LIFETIME,
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
