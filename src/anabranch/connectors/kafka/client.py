"""Opening librdkafka's clients, waiting for brokers that are away, and saying so."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from anabranch.connectors.messages import client_library
from anabranch.connectors.retrying import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, ServerWait
from anabranch.flow.connector import Context
from anabranch.model.errors import InputError, RunError, warn_always

Reply = TypeVar("Reply")

REQUEST_SECONDS = 15.0
QUIET_SECONDS = 5.0
"""How long a wait for the brokers lasts before it is reported."""

# What a request fails with while a broker is away, or is still starting.
_TEMPORARY = {
    "_ALL_BROKERS_DOWN",
    "_RESOLVE",
    "_TIMED_OUT",
    "_TIMED_OUT_QUEUE",
    "_TRANSPORT",
    "_UNKNOWN_PARTITION",
    "_WAIT_COORD",
    "BROKER_NOT_AVAILABLE",
    "COORDINATOR_LOAD_IN_PROGRESS",
    "COORDINATOR_NOT_AVAILABLE",
    "LEADER_NOT_AVAILABLE",
    "NETWORK_EXCEPTION",
    "NOT_COORDINATOR",
    "NOT_LEADER_FOR_PARTITION",
    "OFFSET_NOT_AVAILABLE",
    "REQUEST_TIMED_OUT",
}
_REFUSED_CONNECTION = {"_AUTHENTICATION", "_SSL"}
# At its default, the client logs twenty lines a second while the brokers are away.
_LOG_LEVEL = 2
_PAUSES = {
    "reconnect.backoff.ms": round(1e3 * FIRST_PAUSE_SECONDS),
    "reconnect.backoff.max.ms": round(1e3 * LONGEST_PAUSE_SECONDS),
}
_SECRET = re.compile("password|secret|jaas|key.pem")
_SILENCE = "no broker answers"
_RETRY_SECONDS = 0.5
_MOST_WARNINGS = 100


class KafkaClient:
    """One replica's consumer or producer, which is `handle` once it is open."""

    def __init__(self, name: str, config: Mapping[str, Any], context: Context, waits: bool) -> None:
        self.name, self.config = name, config
        secrets = (v for k, v in config.items() if _SECRET.search(k) and isinstance(v, str))
        self.wait = ServerWait(name, context, secrets, waits)
        self.library = client_library("confluent_kafka", "kafka")
        self.handle: Any = None
        self._last_error: Any = None
        self.was_cut_off = False
        """`handle` has lost all brokers, or fetches no more. librdkafka may never try again."""
        self._generation = 0
        self._warned: set[str] = set()

    def open(self, kind: Callable[[dict[str, Any]], Any], config: Mapping[str, Any]) -> None:
        quiet = {} if "logger" in config or "debug" in config else {"log_level": _LOG_LEVEL}
        self._kind, self._settings = kind, {**quiet, **_PAUSES, **config}
        self.reopen()

    def reopen(self) -> None:
        """Put a new client in the place of `handle`. The old one's callbacks are not heard."""
        self._generation, self.was_cut_off = self._generation + 1, False
        settings = {**self._settings, "error_cb": self._on_error}
        for name in {"error_cb", "on_commit"} & set(settings):
            settings[name] = partial(self._call_back, self._generation, settings[name])
        if isinstance(self.handle, self.library.Consumer):  # Closing waits for its last commit.
            threading.Thread(target=self.handle.close, daemon=True).start()
        try:
            self.handle = self._kind(settings)
        except (self.library.KafkaException, TypeError, ValueError) as error:
            problem = self.wait.hidden(str(error))
            raise InputError(f"{self.name}: its config is refused: {problem}") from None

    def connect(self) -> str | None:
        """Wait until a broker answers. Returns the id of its cluster."""
        found = self.request(lambda seconds: self.handle.list_topics(timeout=seconds))
        return found.cluster_id or None

    def request(self, send: Callable[[float], Reply]) -> Reply:
        """Repeat a blocking request, which takes its time-out, until a broker answers it."""
        seconds = QUIET_SECONDS if self.wait.waits else REQUEST_SECONDS
        # A refusal comes at once, and soon passes if a topic or a group's coordinator is new.
        quiet_until = time.monotonic() + seconds
        while True:
            try:
                reply = send(seconds)
            except self.library.KafkaException as exception:
                error = exception.args[0]
            else:
                self.note_answer()
                return reply
            if error.name() not in _TEMPORARY and not error.retriable():
                raise RunError(f"{self.name}: {error.str()}")
            # This runs `_on_error`. A consumer has no partition yet, so it takes no record.
            self.handle.poll(_RETRY_SECONDS)
            cause = self._last_error or error
            if cause.name() in _REFUSED_CONNECTION:
                fix = "Check the security settings in config."
                raise RunError(f"{self.name}: the connection is refused: {cause.str()}. {fix}")
            if (seconds := quiet_until - time.monotonic()) < _RETRY_SECONDS:
                self._report_unanswered(error)
                seconds = REQUEST_SECONDS
            if self.was_cut_off:
                self.reopen()

    def note_silence(self, of: str = _SILENCE) -> None:
        self.wait.begin(f"{of}: {self._last_error.str()}" if self._last_error else of)

    def note_answer(self) -> None:
        self._last_error = None
        self.wait.end()

    def cause_of(self, error: Any) -> Any:
        """A refused login shows only as a time-out of the request that needed it."""
        is_refused = self._last_error is not None and self._last_error.name() in _REFUSED_CONNECTION
        return self._last_error if is_refused else error

    def warn_once(self, about: str, text: str) -> None:
        if about not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(about)
            warn_always(f"{self.name}: {text}")

    def _report_unanswered(self, error: Any) -> None:
        is_brokers = error.code() > 0  # The client's own errors are negative.
        problem = f"the brokers are not ready ({error.str()})" if is_brokers else _SILENCE
        if not self.wait.waits:
            cause = "" if is_brokers else f": {(self._last_error or error).str()}"
            raise RunError(f"{self.name}: {problem}{cause}")
        self.note_silence(problem)

    def _call_back(self, generation: int, callback: Callable[..., None], *args: Any) -> None:
        if generation == self._generation:
            callback(*args)

    def _on_error(self, error: Any) -> None:
        self.was_cut_off |= error.name() == "_ALL_BROKERS_DOWN"
        # "All brokers are down" follows each failed connection, and would hide the reason.
        is_known = self._last_error is not None and self._last_error.name() in _REFUSED_CONNECTION
        if error.name() != "_ALL_BROKERS_DOWN" and not is_known:
            self._last_error = error
        if users_callback := self.config.get("error_cb"):
            users_callback(error)
