"""Build Relay's plugin config from the `relay` section, with a folder for each runtime's files."""

import glob
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from nemo_relay import plugin

from deephost.types.reports import RunPlan, resolve
from deephost_config.relay import RelayAtofFileSinkConfig, RelayConfig
from deephost_config.variables import expand_values

# Relay's default of five seconds would delay both a trace and the warning that it was lost.
_EXPORT_DELAY_MILLIS = 200
_PASSIVE_KINDS = ("pii_redaction", "pricing", "resource_metrics")


class RelaySettings:
    """The `relay` section, resolved for one runtime."""

    def __init__(self, plan: RunPlan, runtime_folder: Path) -> None:
        relay = plan.config.relay or RelayConfig()
        self.config = relay
        self._components = [part for part in relay.components if part.kind != "observability"]
        self.unknown_kinds = {part.kind for part in self._components} - set(plugin.list_kinds())
        active = {part.kind for part in self._components if part.enabled} - self.unknown_kinds
        self.guards_calls = bool(active.difference(_PASSIVE_KINDS))
        """Whether a component may be there to block calls, so that no call may bypass Relay."""
        recording = relay.recording.model_copy(deep=True)
        self._recording = recording

        def folder(chosen: str | None) -> Path:
            root = chosen or relay.output_dir
            path = resolve(plan.base_dir, root) / runtime_folder.name if root else runtime_folder / "relay"
            return Path(os.path.realpath(path))  # Relay follows no symlink.

        self.folder = folder(None)
        self.atof_files: list[Path] = []
        self.atif_folder: Path | None = None
        self.uploads = False
        atof = recording.atof
        if atof and atof.enabled:
            atof.sinks = atof.sinks or [RelayAtofFileSinkConfig()]
            for sink in atof.sinks:
                if sink.type == "file":
                    file = folder(sink.output_directory) / (sink.filename or "events.atof.jsonl")
                    # Overwriting could only erase this runtime's earlier turns, when it is resumed.
                    sink.output_directory = str(file.parent)
                    sink.filename = file.name
                    sink.mode = "append"
                    self.atof_files.append(file)
        atif = recording.atif
        if atif and atif.enabled:
            self.atif_folder = folder(atif.output_directory)
            self.uploads = bool(atif.storage)
            atif.output_directory = str(self.atif_folder)
            atif.model_name = atif.model_name or plan.config.main_model.model

    def document(self, without: Collection[Path | str] = ()) -> dict[str, Any]:
        """Build Relay's plugin config, leaving out the ATOF files and component kinds in `without`."""
        recording = self._recording.to_mapping()
        sinks = recording.get("atof", {}).get("sinks")
        if sinks:
            sinks[:] = [sink for sink in sinks if _file_of(sink) not in without]
            recording["atof"]["enabled"] &= bool(sinks)
        for endpoint in recording.get("opentelemetry", {}).get("endpoints", ()):
            endpoint["scheduled_delay_millis"] = _EXPORT_DELAY_MILLIS
        components = [
            {"kind": "observability", "config": recording},
            *(component.to_mapping() for component in self._components if component.kind not in without),
        ]
        policy = {"policy": self.config.policy.to_mapping()} if self.config.policy else {}
        return {"version": 1, "components": components, **policy}

    def files(self) -> Iterator[tuple[str, Path]]:
        """Yield the kind and path of each file that this runtime has written, with trajectories oldest first."""
        yield from (("atof", file) for file in self.atof_files if os.path.isfile(file))
        if self.atif_folder and self._recording.atif:
            pattern = glob.escape(self._recording.atif.filename_template).replace("{session_id}", "*")
            # Session ids are UUIDs of version 7, which sort by time.
            found = (
                self.atif_folder / name for name in sorted(glob.glob(pattern, root_dir=self.atif_folder))
            )
            yield from (("atif", file) for file in found if file not in self.atof_files)


def with_headers_expanded(document: Any) -> Any:
    """Copy a document with the variables in its headers expanded. The saved one keeps its `${NAME}`s."""
    if isinstance(document, list):
        return [with_headers_expanded(item) for item in document]
    if not isinstance(document, dict):
        return document
    return {
        key: expand_values(value, os.environ) if key == "headers" else with_headers_expanded(value)
        for key, value in document.items()
    }


def _file_of(sink: dict[str, Any]) -> Path | None:
    return (
        Path(sink.get("output_directory", ""), sink.get("filename", "")) if sink["type"] == "file" else None
    )
