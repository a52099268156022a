"""Read back the files that Relay wrote."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Scope:
    name: str
    id: str
    parent_id: str
    end: dict | None


def files(result, kind):
    return [
        Path(artifact["path"]) for artifact in result.output["relay_artifacts"] if artifact["kind"] == kind
    ]


def events(result):
    [file] = files(result, "atof")
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def scopes(result):
    found = events(result)
    ends = {event["uuid"]: event for event in found if event.get("scope_category") == "end"}
    return [
        Scope(
            f"{event['category']} {event['name']}",
            event["uuid"],
            event["parent_uuid"],
            ends.get(event["uuid"]),
        )
        for event in found
        if event.get("scope_category") == "start"
    ]


def trajectories(result):
    return [json.loads(file.read_bytes()) for file in files(result, "atif")]
