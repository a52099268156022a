"""Keep Relay's plugins active for the runtime's life, and collect their warnings."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nemo_relay import guardrails, plugin

from deephost.resolve.redaction.redactor import Redactor
from deephost.types.errors import error_for
from deephost_adapter.telemetry.base import as_warning
from deephost_adapter.telemetry.relay.settings import RelaySettings, with_headers_expanded

_NO_PLUGINS = Path(__file__).with_name("no_plugins.toml")
_SANITIZER = "deephost.secrets"
_REACTIVATE_SECONDS = 0.25


class Activation:
    """Relay's plugin host for one runtime. It redacts every event before any exporter sees it."""

    def __init__(self, settings: RelaySettings, redactor: Redactor) -> None:
        self._settings = settings
        self._redactor = redactor
        self._active: plugin.PluginHostActivation | None = None
        self._files: dict[Path, int] = {}
        """The ATOF files that Relay has open, with their inodes."""
        self._seen: Counter[tuple[str, str]] = Counter()
        self._pending_warnings = _validate(with_headers_expanded(settings.document()), redactor)

        def sanitize(event: Any, fields: Any) -> Any:
            return redactor(fields)

        def sanitize_result(event: Any, fields: Any) -> Any:
            return redactor.refresh(str(fields))(fields)  # A tool may have printed a new env file.

        # Model and tool calls are scopes too, so these three see every event before any exporter does.
        guardrails.register_scope_sanitize_start(_SANITIZER, 0, sanitize)
        guardrails.register_scope_sanitize_end(_SANITIZER, 0, sanitize_result)
        guardrails.register_mark_sanitize(_SANITIZER, 0, sanitize)

    async def prepare(self, warnings: list[str]) -> bool:
        """Activate Relay, or reactivate it if a file became writable or was removed.

        Returns whether it is active.
        """
        files = {}
        for file in self._settings.atof_files:
            with as_warning(warnings, f"Relay cannot write {file}", self._redactor):
                file.parent.mkdir(0o700, parents=True, exist_ok=True)
                with file.open("ab") as opened:
                    files[file] = os.fstat(opened.fileno()).st_ino
        folder = self._settings.atif_folder
        if folder:
            with as_warning(warnings, f"Relay cannot write in {folder}", self._redactor):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        if self._active and files == self._files:
            return True
        if self._active and self._settings.guards_calls:  # A new activation could fail, and leave no guard.
            warnings.append("Telemetry: Relay is not writing every ATOF file; restart the runtime.")
            return True
        await self.deactivate(_REACTIVATE_SECONDS, warnings)
        with as_warning(warnings, "Relay is not recording", self._redactor):
            # Relay would not start with an unknown kind, even where the policy says to warn or ignore.
            unwritable = [file for file in self._settings.atof_files if file not in files]
            document = self._settings.document(without=[*unwritable, *self._settings.unknown_kinds])
            self._active = await plugin.initialize(with_headers_expanded(document), _NO_PLUGINS)
            self._files = files
        return self._active is not None

    async def deactivate(self, seconds: float, warnings: list[str]) -> None:
        if self._active is None:
            return
        fault = None
        try:
            await asyncio.wait_for(self._active.close(), seconds)
        except TimeoutError:
            fault = f"Telemetry: Relay had not sent everything after {seconds:g} s."
        except Exception as error:
            # It raises for every delivery that ever failed, which the report lists more plainly.
            if not self._active.report["config"].get("runtime_diagnostics"):
                fault = self._redactor.text(f"Telemetry: Relay did not close cleanly: {error}")
        warnings += self.new_warnings()
        if fault:
            warnings.append(fault)
        self._active = None
        self._seen = Counter()

    def new_warnings(self) -> Iterator[str]:
        """Yield the warnings that Relay has reported since the last call."""
        pending = self._pending_warnings
        self._pending_warnings = []
        yield from pending
        if not self._active:
            return
        for fault in self._active.report["config"].get("runtime_diagnostics", ()):
            key = fault["code"], fault.get("field", "")
            if fault["count"] > self._seen[key]:
                self._seen[key] = fault["count"]
                yield self._redactor.text(f"Telemetry: Relay reports {fault['code']}: {fault['message']}")


def _validate(document: dict[str, Any], redactor: Redactor) -> list[str]:
    """Raise for what Relay refuses, and return its warnings."""
    try:
        diagnostics = plugin.validate_exact(document)["config"]["diagnostics"]
    except ValueError as error:
        errors = [str(error)]
    else:
        errors = [found["message"] for found in diagnostics if found["level"] == "error"]
    if errors:
        raise error_for(
            "config_invalid", redactor.text(f"NeMo Relay refuses the relay section: {'; '.join(errors)}")
        )
    return [redactor.text(f"Telemetry: Relay warns: {found['message']}") for found in diagnostics]
