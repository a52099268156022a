"""Starts a keeper, by forking a template or as a new interpreter. All calls here block."""

import atexit
import json
import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache

from deephost.process.child import GRAPH_REQUEST, Child, Interpreter, Preload
from deephost.process.templates.resident_client import fork_from_resident
from deephost.system.descriptors import close_after_fork
from deephost.types.errors import error_for

_MAX_GRAPH_TEMPLATES = 4


class Template(Child):
    """A template process that belongs to this caller."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        close_after_fork(self._control)
        self._graph_templates: dict[tuple[Preload, tuple[str, ...]], socket.socket] = {}
        """The sockets that lead to them, with the most recently used last."""
        with close_after_fork(theirs):
            super().__init__(interpreter, ["template"], [theirs.fileno()])

    def fork(
        self, features: Sequence[str], preload: Preload | None, sockets: Sequence[socket.socket]
    ) -> None:
        descriptors = [sock.fileno() for sock in sockets]
        if preload is None:
            _request(self._control, features, descriptors)
        else:
            self._fork_for_graph(features, preload, descriptors)

    def _fork_for_graph(self, features: Sequence[str], preload: Preload, descriptors: Sequence[int]) -> None:
        key = preload, tuple(features)
        control = self._graph_templates.pop(key, None) or self._start_graph_template(features, preload)
        try:
            _request(control, features, descriptors)
        except ConnectionError:
            control.close()
            control = self._start_graph_template(features, preload)
            _request(control, features, descriptors)
        self._graph_templates[key] = control
        if len(self._graph_templates) > _MAX_GRAPH_TEMPLATES:
            self._graph_templates.pop(next(iter(self._graph_templates))).close()

    def _start_graph_template(self, features: Sequence[str], preload: Preload) -> socket.socket:
        """The variables go in a file in memory, which this template passes on unread."""
        control, theirs = map(close_after_fork, socket.socketpair(type=socket.SOCK_SEQPACKET))
        with theirs, ExitStack() as on_failure:
            on_failure.callback(control.close)
            with open(os.memfd_create("deephost-preload"), "w") as file:
                json.dump(preload, file)
                file.flush()
                _request(self._control, [GRAPH_REQUEST, *features], [theirs.fileno(), file.fileno()])
            on_failure.pop_all()
        return control

    def retire(self) -> None:
        """Let the template exit once it has served its pending requests."""
        self._control.close()
        while self._graph_templates:
            self._graph_templates.popitem()[1].close()

    def release(self) -> None:
        """Do nothing, since a template outlives its hosts."""

    def close(self) -> None:
        self.retire()
        super().close()


def _request(control: socket.socket, words: Sequence[str], descriptors: Sequence[int]) -> None:
    socket.send_fds(control, [" ".join(words).encode()], descriptors)


class Templates:
    """Manages this process's template, and replaces it when it dies or no longer matches the caller."""

    def __init__(self) -> None:
        self._reset()
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._interpreter: Interpreter | None = None
        self._templates: list[Template] = []

    def fork(
        self,
        interpreter: Interpreter,
        features: Sequence[str],
        preload: Preload | None,
        sockets: Sequence[socket.socket],
    ) -> Child:
        with self._lock:
            if interpreter != self._interpreter:
                self._replace(interpreter)
            try:
                self._templates[-1].fork(features, preload, sockets)
            except ConnectionError:
                self._replace(interpreter)
                self._templates[-1].fork(features, preload, sockets)
            return self._templates[-1]

    def _replace(self, interpreter: Interpreter) -> None:
        self._interpreter = None
        for template in list(self._templates):
            template.retire()
            if template.process.poll() is not None:
                template.close()
                self._templates.remove(template)
        self._templates.append(Template(interpreter))
        self._interpreter = interpreter

    def _close(self) -> None:
        for template in self._templates:
            template.close()


_templates = cache(Templates)
_templates_lock = threading.Lock()


def start_keeper(
    interpreter: Interpreter,
    features: Sequence[str],
    preload: Preload | None,
    sockets: Sequence[socket.socket],
    *,
    may_share: bool,
) -> Child | None:
    """Start a keeper. Returns its process or its template's, or None for a resident template."""
    method = start_method()
    if method == "spawn":
        return Child(interpreter, ["spawn"], [sock.fileno() for sock in sockets])
    if method == "resident" and may_share and fork_from_resident(interpreter, features, sockets):
        return None
    with _templates_lock:
        templates = _templates()
    return templates.fork(interpreter, features, preload, sockets)


def start_method() -> str:
    """Return the validated value of `DEEPHOST_START_METHOD`, or the platform's default."""
    methods = ("fork", "resident", "spawn") if sys.platform == "linux" else ("spawn",)
    method = os.environ.get("DEEPHOST_START_METHOD") or methods[0]
    if method not in methods:
        choices = " or ".join(methods)
        raise error_for("config_invalid", f"DEEPHOST_START_METHOD is {method!r}; set it to {choices}.")
    return method
