"""MQTT at QoS 1, through paho-mqtt."""

import contextlib
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote, urlsplit

from anabranch.connectors.messages import Codec, Message, client_library, topics_of
from anabranch.connectors.spool import Spool
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer, for_each_replica
from anabranch.model.errors import InputError, RunError

_TIMEOUT_SECONDS = 15.0
_MAX_UNCONFIRMED = 1_000
_MAX_SPOOLED = 10_000
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_SHARED = re.compile(r"^\$share/[^/]+/")


class Mqtt(Source, Sink):
    """A topic, or as a source several, with wildcards. Records are bytes unless `decode` is given.

    `broker` is `host:port`, or a URL such as `mqtts://user:password@host`. Both ends reconnect by
    themselves and deliver at least once. The broker keeps messages for a source that is away, under
    its `client_id`; by default that lasts as long as the state folder, or else the run. `configure`
    gets the paho client before it connects.
    """

    def __init__(
        self,
        broker: str,
        topic: str | Iterable[str],
        *,
        client_id: str | None = None,
        decode: Callable[[bytes], Any] | None = None,
        encode: Callable[[Any], bytes | str] | None = None,
        metadata: bool = False,
        configure: Callable[[Any], object] | None = None,
    ) -> None:
        client_library("paho.mqtt.client", "mqtt")
        try:
            self._url = url = urlsplit(broker if "://" in broker else f"mqtt://{broker}")
            self._address = url.hostname or "", url.port or _PORTS[url.scheme]
            if not url.hostname or url.scheme not in _PORTS:
                raise ValueError(broker)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                "Mqtt: give the broker as host:port, mqtt://... or mqtts://..."
            ) from None
        self._topics, self._client_id = topics_of("Mqtt", topic), client_id
        self._codec, self._configure = Codec(decode, encode, metadata), configure

    def __repr__(self) -> str:
        return (
            f"Mqtt('{self._address[0]}:{self._address[1]}', {', '.join(map(repr, self._topics))})"
        )

    @property
    def can_replay(self) -> bool:
        return True

    @property
    def is_endless(self) -> bool:
        return True

    def for_sampling(self) -> Source:
        return _MqttSampler(self)

    def reader(self, context: Context) -> Reader:
        return _MqttReader(self, context)

    def writer(self, context: Context) -> Writer:
        if len(self._topics) != 1 or set(self._topics[0]) & set("#+"):
            raise InputError(f"{self!r}: a sink writes one topic, without wildcards.")
        return _MqttWriter(self)

    def _new_client(self, client_id: str, clean: bool) -> Any:
        paho, url = client_library("paho.mqtt.client", "mqtt"), self._url
        version = paho.CallbackAPIVersion.VERSION2
        client = paho.Client(version, client_id, clean_session=clean, manual_ack=True)
        client.reconnect_delay_set(1, 10)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if url.scheme == "mqtts":
            client.tls_set()
        return client

    def _connect(self, client: Any, subscriptions: list[str]) -> None:
        """Returns once the broker has accepted the client, and its subscriptions if it has any."""
        answered = threading.Event()
        refusals: list[Any] = []

        def on_answer(reasons: list[Any]) -> None:
            refusals.extend(reason for reason in reasons if reason.is_failure)
            answered.set()

        def on_connect(client: Any, _: Any, flags: Any, reason: Any, __: Any) -> None:
            # Subscribing anew in a session that the broker has kept would repeat retained messages.
            if (
                subscriptions
                and not reason.is_failure
                and not (flags.session_present and answered.is_set())
            ):
                client.subscribe([(topic, 1) for topic in subscriptions])
            else:
                on_answer([reason])

        client.on_connect = on_connect
        client.on_subscribe = lambda _, __, ___, reasons, ____: on_answer(reasons)
        if self._configure:
            self._configure(client)
        try:
            client.connect(*self._address)
        except OSError as error:
            raise RunError(f"{self!r}: cannot reach the broker: {error}.") from None
        client.loop_start()
        if not answered.wait(_TIMEOUT_SECONDS) or refusals:
            client.disconnect()
            raise RunError(f"{self!r}: the broker says: {refusals[0] if refusals else 'nothing'}.")


class _MqttSampler(Source):
    """Subscribes under its own client id, so that it takes no message from the real source."""

    def __init__(self, source: Mqtt) -> None:
        self._source = source

    def reader(self, context: Context) -> Reader:
        return _MqttReader(self._source, context, is_sample=True)


class _MqttReader(Reader):
    def __init__(self, source: Mqtt, context: Context, is_sample: bool = False) -> None:
        self._source, self._context = source, context
        topics = _own_topics(source, context)
        if is_sample:  # As a member of a group, it would take messages from the others.
            topics = [_SHARED.sub("", topic) for topic in topics]
        client_id = None if is_sample else source._client_id
        self._is_temporary = not client_id and not context.folder
        self._spool = None
        if context.folder:
            self._spool = Spool(context.folder / "spool", context.saved or 0)
            client_id = client_id or _stored_id(context)
        self._id = f"{client_id or _new_id()}{f'-{context.index}' * (context.replicas > 1)}"
        self._arrived: deque[tuple[int, int, int, Message]] = deque()
        self._connection = 0
        self._client = source._new_client(self._id, clean=is_sample)
        self._client.on_message, self._client.on_disconnect = self._on_message, self._on_disconnect
        source._connect(self._client, topics)

    def read(self, limit: int) -> list[Any] | None:
        spool = self._spool
        room = limit if not spool else _MAX_SPOOLED - len(spool.waiting)
        taken = [self._arrived.popleft() for _ in range(min(room, len(self._arrived)))]
        messages = [message for *_, message in taken]
        if spool and messages:
            spool.add(messages)
        for connection, id, qos, _ in taken:
            # An id from before a reconnection may now mean another message, so send no ack.
            if connection == self._connection:
                self._client.ack(id, qos)
        messages = spool.take(limit) if spool else messages
        return [record for _, record in self._source._codec.records(messages, self._context)]

    def position(self) -> Any:
        return self._spool.position if self._spool else None

    def commit(self, position: Any) -> None:
        if self._spool:
            self._spool.forget_before(position)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
        if self._spool:
            self._spool.close()
        if self._is_temporary:  # End the session, or the broker would queue messages for ever.
            last = self._source._new_client(self._id, clean=True)
            with contextlib.suppress(RunError):
                self._source._connect(last, [])
                last.disconnect()
            last.loop_stop()

    def _on_message(self, _: Any, __: Any, one: Any) -> None:
        message = Message(one.payload, one.topic, time=time.time())
        self._arrived.append((self._connection, one.mid, one.qos, message))

    def _on_disconnect(self, *_: Any) -> None:
        self._connection += 1


class _MqttWriter(Writer):
    def __init__(self, sink: Mqtt) -> None:
        self._sink = sink
        self._unconfirmed = 0
        self._confirmed = threading.Condition()
        self._client = sink._new_client(_new_id(), clean=True)
        self._client.on_publish = self._on_publish
        sink._connect(self._client, [])

    def write(self, records: Iterable[Any]) -> None:
        for record in records:
            message = self._sink._codec.message(record)
            with self._confirmed:
                self._confirmed.wait_for(lambda: self._unconfirmed < _MAX_UNCONFIRMED)
                self._unconfirmed += 1
            self._client.publish(self._sink._topics[0], message.value, qos=1)

    def prepare(self) -> None:
        with self._confirmed:
            self._confirmed.wait_for(lambda: not self._unconfirmed)

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_publish(self, *_: Any) -> None:
        with self._confirmed:
            self._unconfirmed -= 1
            self._confirmed.notify()


def _own_topics(source: Mqtt, context: Context) -> list[str]:
    own = []
    for pattern in source._topics:
        topics = for_each_replica(pattern, context)
        if len(set(topics)) < len(topics) and not _SHARED.match(pattern):
            raise InputError(
                f"{source!r}: several replicas would get every message. Put {{index}} in the "
                "topic, or {node} with one replica on each node; or share it as $share/GROUP/TOPIC."
            )
        own.append(topics[context.index])
    return own


def _new_id() -> str:
    return f"anabranch{uuid.uuid4().hex[:10]}"


def _stored_id(context: Context) -> str:
    assert context.folder
    path = context.folder / "client-id"
    if not path.exists() or not path.read_text():
        path.write_text(_new_id())
    return path.read_text()
