"""Decides where a sandbox may connect: by the allow list, or else by asking the user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager

from deephost_adapter.environments.network.addresses import is_local, own_addresses
from deephost_config.network import Address, HostPattern

_MAX_REFUSALS = 20
_NOT_LISTED = "it is not in environment.settings.network.allow"


class Refused(Exception):
    """A connection is not allowed. The message is shown to the command, the model and the user."""


class NetworkPolicy:
    """Allows or refuses a sandbox's connections, and collects the refusals."""

    def __init__(
        self,
        allow: Iterable[str],
        ask: Callable[[str], Awaitable[object]],
        pause_commands: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`ask` gets `host:port`. It gives "once", "always", "no", or None if nobody can answer."""
        self.allowed = [HostPattern.parse(entry) for entry in allow]
        self._ask = ask
        self._pause_commands = pause_commands
        self._questions: dict[HostPattern, asyncio.Task[object]] = {}
        self._running_commands = 0
        self._refusals: list[str] = []

    @contextmanager
    def command(self) -> Iterator[None]:
        """Mark a command as running. The user is asked only then, and "once" and "no" hold until none runs."""
        self._running_commands += 1
        try:
            yield
        finally:
            self._running_commands -= 1
            if not self._running_commands:
                for question in self._questions.values():
                    question.cancel()
                self._questions.clear()

    @asynccontextmanager
    async def admit(self, destination: HostPattern) -> AsyncIterator[None]:
        """Enter the block if the destination is allowed, asking the user if needed. Raises `Refused`.

        The name is not resolved here, since a DNS query would leak it. Commands that were paused for a question
        resume after the block, when their connection is ready.
        """
        if self.is_listed(destination):
            yield
            return
        question = self._question_for(destination)
        if question.done():
            self._check_answer(destination, question)
            yield
            return
        with self._pause_commands():
            await asyncio.wait([question])
            self._check_answer(destination, question)
            yield

    def usable_addresses(
        self, destination: HostPattern, found: Iterable[Address], own: Collection[Address]
    ) -> list[Address]:
        """Return those of a name's addresses that may be connected to. Raises `Refused` if there is none."""
        usable = [
            address
            for address in found
            if not is_local(address, own) or self.is_listed(HostPattern(str(address), destination.port))
        ]
        if not usable:
            raise self._refuse(
                destination, "it leads to a local address, which environment.settings.network.allow must list"
            )
        return usable

    def take_refusals(self) -> list[str]:
        """What was refused since the last call."""
        refusals, self._refusals = self._refusals, []
        return refusals

    def is_listed(self, destination: HostPattern) -> bool:
        return any(pattern.matches(destination) for pattern in self.allowed)

    def _question_for(self, destination: HostPattern) -> asyncio.Task[object]:
        """Return the question to the user about a destination, which all connections to it share."""
        address = destination.address
        # Cloud SDKs probe the metadata service by themselves, and few users would recognize its address.
        is_internal = address and not address.is_loopback and is_local(address, own_addresses())
        if is_internal or not self._running_commands:
            raise self._refuse(destination, _NOT_LISTED)
        if destination not in self._questions:
            self._questions[destination] = asyncio.create_task(self._ask_user(destination))
        return self._questions[destination]

    async def _ask_user(self, destination: HostPattern) -> object:
        answer = await self._ask(str(destination))
        if answer == "always":
            self.allowed.append(destination)
        return answer

    def _check_answer(self, destination: HostPattern, question: asyncio.Task[object]) -> None:
        answer = None if question.cancelled() else question.result()
        if answer not in ("once", "always"):
            raise self._refuse(destination, "the user said no" if answer == "no" else _NOT_LISTED)

    def _refuse(self, destination: HostPattern, reason: str) -> Refused:
        message = f"The sandbox refused a connection to {destination}: {reason}."
        if message not in self._refusals and len(self._refusals) < _MAX_REFUSALS:
            self._refusals.append(message)
        return Refused(message)
