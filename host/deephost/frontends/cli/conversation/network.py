"""Ask the user about a host that a command tries to reach, and keep the hosts that they always allow."""

import hashlib
import signal
from pathlib import Path
from typing import Literal

from deephost import FabricConfig, RunPlan
from deephost.frontends.cli.errors import CommandError
from deephost.frontends.cli.output.terminal import exclusive_prompt, print_message, print_note, warn
from deephost.frontends.cli.text_input import decode
from deephost.sdk import state_folder
from deephost_config.network import HostPattern, NetworkConfig, check_entry

Answer = Literal["once", "always", "no"]
_ANSWERS: tuple[Answer, ...] = ("once", "always", "no")


class AllowedHosts:
    """The hosts that the user always allows for one agent.

    They are in the state folder, which no agent can write.
    """

    def __init__(self, plan: RunPlan) -> None:
        agent = hashlib.sha256(ascii((str(plan.base_dir), plan.agent_name)).encode()).hexdigest()[:16]
        self.file = Path(state_folder(), "allowed-hosts", f"{agent}.txt")

    def apply_to(self, config: FabricConfig) -> FabricConfig:
        """Return the config with these hosts added to its allow list, if it has one."""
        network = config.environment.settings.get("network")
        if not isinstance(network, dict):
            return config
        config = config.model_copy(deep=True)
        listed = NetworkConfig.from_mapping(network).allow
        config.environment.settings["network"] = {"allow": [*listed, *self._read()]}
        return config

    async def ask(self, host: str) -> Answer:
        """Ask the user about a host. This is the runtime's `on_network_request` callback."""
        async with exclusive_prompt():
            if host in self._read():  # Allowed since the runtime started, perhaps by another chat.
                return "always"
            answer = await _ask(host)
            if answer == "always":
                self._add(host)
            return answer

    def _read(self) -> list[str]:
        try:
            lines = decode(self.file.read_bytes(), str(self.file)).splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return []
        hosts = []
        for number, line in enumerate(lines, 1):
            entry = line.partition("#")[0].strip()
            try:
                if entry:
                    hosts.append(check_entry(entry))
            except ValueError as error:
                raise CommandError(f"{self.file}, line {number}: it {error}.") from None
        return hosts

    def _add(self, host: str) -> None:
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.file.open("a+b") as file:
                file.seek(0)
                separator = "" if file.read()[-1:] in (b"", b"\n") else "\n"
                file.write(f"{separator}{host}\n".encode())
        except OSError as error:
            warn(f"{host} is allowed for now, but {self.file} cannot be written: {error.strerror}.")
        else:
            print_message((f"To take that back, remove it from {self.file}", "dim"))


async def _ask(host: str) -> Answer:
    from deephost.frontends.cli.conversation.prompts import Prompt

    address = HostPattern.parse(host).address
    where = ", which is on this machine" if address and address.is_loopback else ""
    prompt = Prompt()
    prompt.discard_typeahead()
    print_message(("A command wants to connect to ", "yellow"), (host, "bold"), (f"{where}.", "yellow"))
    while True:
        try:
            typed = (await prompt.read("Allow? [o]nce [a]lways [n]o: ")).strip().lower()
        except EOFError:
            return "no"
        except KeyboardInterrupt:
            signal.raise_signal(signal.SIGINT)  # The prompt consumed Ctrl-C, which must cancel the turn.
            return "no"
        for answer in _ANSWERS:
            if typed in (answer, answer[0]):
                return answer
        print_note(
            "Type a letter, then Enter. Once is for this command, and always for this agent from now on."
        )
