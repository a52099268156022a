"""A briefing as bytes that a Ray worker can open, though it has none of the caller's files."""

import inspect
import pickle
import sysconfig
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray.cloudpickle

from deephost.batch.worker import Briefing
from deephost.types.errors import error_for, root_cause


def portable(briefing: Briefing) -> bytes:
    """The scorer's own module travels as code, unless it is an installed one."""
    module = inspect.getmodule(getattr(briefing.scorer, "func", briefing.scorer)) if briefing.scorer else None
    file = getattr(module, "__file__", None)
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    briefing = replace(briefing, agent=briefing.agent.packed())
    cloudpickle: Any = ray.cloudpickle  # It has no types.
    with ExitStack() as stack:
        if file and not any(Path(file).is_relative_to(folder) for folder in installed):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps(briefing))
        except Exception as error:
            message = f"scorer: it cannot be sent to Ray's workers ({root_cause(error)})."
            raise error_for("config_invalid", f"{message} Make its clients and locks inside it.") from None


def unpack(pickled: bytes) -> Briefing:
    try:
        briefing: Briefing = pickle.loads(pickled)
    except ImportError as error:
        raise error_for(
            "dependency_missing", f"The scorer cannot be loaded: {error}. Install that."
        ) from None
    return briefing
