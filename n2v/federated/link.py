"""Carrying bytes between the server and the sites, through Flower's SuperLink. No other module imports Flower.

Flower's own commands start a process for each message, and run the code that they are sent. So its server and its
client are embedded here, and only the five calls that pass messages are served.
"""

from __future__ import annotations

import base64
import logging
import os
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Flower reads these when it is imported. By default it reports its use, looks for updates and installs packages.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1"
)
os.environ.pop("FLWR_DATABASE", None)

import httpx
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.constant import NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.primitives.asymmetric import bytes_to_private_key, public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from n2v.errors import InputError, Notice, StudyError
from n2v.federated.tickets import Address, Charter, Ticket

logging.getLogger("flwr").disabled = True

MOST_BYTES = 96 * 2**20  # of a message. The weights of the most channels take 73 MB as text
HEARTBEAT_SECONDS = 10  # the least that Flower allows. A site is gone after twice that
POLL_SECONDS = 0.2
RETRY_SECONDS = 1
LINGER_SECONDS = 1  # for the server to fetch a last answer. Flower drops that of a site that has left
TIMEOUT_SECONDS = 120  # for the largest message on a slow line
_FOR_EVER = 1e8  # seconds, for Flower's own timeouts
_CALLS = ("activate-node", "deactivate-node", "send-node-heartbeat", "pull-messages", "push-messages")

_Send = Callable[[dict[str, Any]], Awaitable[None]]


def _message(content: bytes, **metadata: Any) -> Message:
    own = Metadata(message_id=secrets.token_hex(32), group_id="", ttl=_FOR_EVER, message_type="train", **metadata)
    return Message(metadata=own, content=RecordDict({"n2v": ConfigRecord({"json": content})}))


def _content(message: Message) -> bytes:
    """Empty for anything that n2v does not send."""
    record = message.content.config_records.get("n2v", {}) if message.has_content() else {}
    content = record.get("json")
    return content if isinstance(content, bytes) else b""


class _Gate:
    """Turns away, unread, whatever is not a message of a site. Flower then checks the key's signature."""

    def __init__(self, app: Any, public_keys: Iterable[str]) -> None:
        self._app = app
        self._keys = {base64.b64encode(key.encode()) for key in public_keys}

    async def __call__(self, scope: dict[str, Any], receive: object, send: _Send) -> None:
        headers = dict(scope["headers"])
        length = headers.get(b"content-length", b"")
        if scope["path"] not in [f"/v1/fleet/{call}" for call in _CALLS]:
            status = httpx.codes.NOT_FOUND
        elif headers.get(b"flwr-public-key") not in self._keys:
            status = httpx.codes.UNAUTHORIZED
        elif b"transfer-encoding" in headers or not length.isdigit() or int(length) > MOST_BYTES:
            status = httpx.codes.REQUEST_ENTITY_TOO_LARGE
        else:
            return await self._app(scope, receive, send)
        await send({"type": "http.response.start", "status": int(status), "headers": [(b"connection", b"close")]})
        await send({"type": "http.response.body"})


class Hub:
    """The server's end."""

    def __init__(self, state: Any, charter: Charter) -> None:
        self._state = state
        self._nodes = {
            site: state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key.encode(), 0)
            for site, key in charter.public_keys.items()
        }

    def online(self) -> dict[str, str]:
        """The sites that are connected, each with a mark that changes when it connects anew."""
        marks = {
            node.node_id: node.last_activated_at for node in self._state.get_node_info(statuses=[NodeStatus.ONLINE])
        }
        return {site: marks[node] for site, node in self._nodes.items() if node in marks}

    def ask(self, sites: Iterable[str], request: bytes, patience: float, *, from_now: bool = False) -> dict[str, bytes]:
        """The answers of the sites that stay connected, within ``patience`` seconds of the first, or ``from_now``."""
        state = self._state
        run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        task = state.get_run_info(run_ids=[run])[0].primary_task_id
        state.claim_task(task)
        state.activate_task(task)
        marks = self.online()
        asked = {self._post(run, site, request): site for site in sites if site in marks}
        waiting = set(asked)
        answers: dict[str, bytes] = {}
        deadline = time.monotonic() + patience if from_now else float("inf")
        while waiting and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            state.acknowledge_task_heartbeat(task)
            now_online = self.online()
            for reply in state.get_message_res(set(waiting), run):
                waiting.discard(reply.metadata.reply_to_message_id)
                if reply.has_content():
                    answers[asked[reply.metadata.reply_to_message_id]] = _content(reply)
                    deadline = min(deadline, time.monotonic() + patience)
            waiting = {number for number in waiting if now_online.get(asked[number]) == marks[asked[number]]}
        state.delete_messages(set(asked))
        state.object_store.delete_objects_in_run(run)
        return answers

    def _post(self, run: int, site: str, request: bytes) -> str:
        message = _message(
            request,
            run_id=run,
            src_node_id=SUPERLINK_NODE_ID,
            dst_node_id=self._nodes[site],
            reply_to_message_id="",
            created_at=time.time(),
        )
        self._state.object_store.preregister(run, ObjectTree(object_id=message.metadata.message_id))
        self._state.store_message_ins(message)
        return str(message.metadata.message_id)


@contextmanager
def serving(charter: Charter, key_file: Path, address: Address, say: Callable[[str], None]) -> Iterator[Hub]:
    """Listen for the sites, over TLS."""
    import uvicorn
    from flwr.superlink.main import create_app

    app = create_app()
    app.state.enable_supernode_auth = True
    hub = Hub(app.state.linkstate_factory.state(), charter)
    config = uvicorn.Config(
        _Gate(app, charter.public_keys.values()),
        ssl_certfile=key_file,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        server_header=False,
        timeout_graceful_shutdown=RETRY_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"{key_file}: the server's key is missing or damaged ({error})") from error
    server = uvicorn.Server(config)
    with _listening(address) as listener:
        host, port = listener.getsockname()[:2]  # a name may stand for another interface than its user thinks
        say(f"Listening on {Address(host=host, port=port)}.")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield hub
        finally:
            server.should_exit = True
            thread.join()


def _listening(address: Address) -> socket.socket:
    """On this address alone: the computer's other networks may be less trusted."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        advice = "If the sites reach this computer through a router, give its own address with {}"
        facts = f"cannot listen on {address} ({error.strerror})"
        raise StudyError(Notice("listen", facts, advice, "listen")) from error


class Uplink:
    """A site's end. It outlasts the server's restarts."""

    def __init__(self, ticket: Ticket, say: Callable[[str], None]) -> None:
        self._ticket = ticket
        self._say = say
        self._node: Node | None = None
        self._asked: Metadata | None = None
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname = False  # it trusts a single certificate
        tls.minimum_version = ssl.TLSVersion.TLSv1_3
        try:
            tls.load_verify_locations(cadata=ticket.server_certificate)
            key = bytes_to_private_key(ticket.private_key.encode())
        except (ValueError, TypeError, ssl.SSLError) as error:
            raise InputError("the ticket's keys are damaged. Ask for another copy") from error
        self._public_key = public_key_to_bytes(key.public_key())
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient(f"https://{ticket.address}", interceptors=[signing], verify=tls)
        self._client.close()
        self._client._client = httpx.Client(  # Flower's own follows redirects, and reads any amount
            verify=tls,
            timeout=TIMEOUT_SECONDS,
            trust_env=not ticket.address.is_loopback,
            event_hooks={"response": [_check_size]},
        )

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Show the server that this site lives, also while it computes."""
        is_over = threading.Event()
        threading.Thread(target=self._beat, args=(is_over,), daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            if self._node:
                time.sleep(LINGER_SECONDS)
                with suppress(httpx.HTTPError):
                    self._client.DeactivateNode(DeactivateNodeRequest(node_id=self._node.node_id))
            self._client.close()

    def _beat(self, is_over: threading.Event) -> None:
        while not is_over.wait(HEARTBEAT_SECONDS / 2):
            if node := self._node:
                with suppress(httpx.HTTPError, StudyError, RuntimeError, ValueError):  # the next request meets it too
                    self._client.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_SECONDS)
                    )

    def receive(self) -> bytes:
        """Wait for the next request."""
        while True:
            self._node = self._node or self._activated()
            try:
                messages = self._client.PullMessages(PullMessagesRequest(node=self._node)).messages_list
            except (httpx.HTTPError, ValueError):
                self._node = None
                continue
            if messages:
                message = message_from_proto(messages[0])
                self._asked = message.metadata
                return _content(message)
            time.sleep(POLL_SECONDS)

    def answer(self, content: bytes) -> None:
        """Answer the last request. If that fails, the server learns it when this site connects anew."""
        asked = self._asked
        assert asked
        message = _message(
            content,
            run_id=asked.run_id,
            src_node_id=asked.dst_node_id,
            dst_node_id=SUPERLINK_NODE_ID,
            reply_to_message_id=asked.message_id,
            created_at=asked.created_at,
        )
        trees = [ObjectTree(object_id=message.metadata.message_id)]
        try:
            self._client.PushMessages(
                PushMessagesRequest(
                    node=self._node, messages_list=[message_to_proto(message)], message_object_trees=trees
                )
            )
        except (httpx.HTTPError, ValueError):
            self._node = None

    def _activated(self) -> Node:
        address = self._ticket.address
        request = ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS)
        said = ""
        while True:
            try:
                return Node(node_id=self._client.ActivateNode(request).node_id)
            except httpx.HTTPStatusError as error:
                if error.response.status_code == httpx.codes.UNAUTHORIZED:
                    raise StudyError(
                        f"the server at {address} does not accept this ticket. It is not one of the study's, "
                        "or the two computers' clocks differ by more than 5 s"
                    ) from error
                notice = "Waiting for this ticket's last connection to lapse. Is it in use elsewhere?"
            except (httpx.HTTPError, ValueError) as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise StudyError(
                        f"this ticket is not for the server at {address}, which has another key"
                    ) from error
                notice = f"Waiting for the server at {address}."
            if notice != said:
                self._say(said := notice)
            time.sleep(RETRY_SECONDS)


def _check_size(response: httpx.Response) -> None:
    length = response.headers.get("content-length", "")
    is_bounded = length.isdigit() and not {"content-encoding", "transfer-encoding"} & response.headers.keys()
    if response.is_success and not (is_bounded and int(length) <= MOST_BYTES):
        raise StudyError(f"the server sent more than {MOST_BYTES // 2**20} MB, or did not say how much")
    response.raise_for_status()  # before its body is read
