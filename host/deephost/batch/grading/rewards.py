"""Validate the rewards of a check or scorer, and set a result's `reward` and `passed` from them."""

from collections.abc import Mapping
from typing import Any

from deephost.batch.results.model import TaskResult
from deephost.types.errors import error_for
from deephost_config.errors import FabricError

Rewards = dict[str, float]
MAIN_REWARD = "reward"


def as_rewards(value: Any) -> Rewards:
    """Convert a number, or numbers by name, to `Rewards`. Raises `ValueError` for anything else."""
    named = value if isinstance(value, Mapping) else {MAIN_REWARD: value}
    if not named or not all(isinstance(name, str) for name in named):
        raise ValueError("it is not a number, or numbers by name")
    return {name: _as_number(number) for name, number in named.items()}


def _as_number(value: Any) -> float:
    try:  # By `__float__`, so that NumPy's numbers count and texts do not.
        number = float(value.__float__())
    except (AttributeError, TypeError, OverflowError):
        raise ValueError(f"it holds a {type(value).__name__} where a number belongs") from None
    if not abs(number) < 1e100:  # NaN too. Sums of squares must stay finite.
        raise ValueError(f"it holds {number}, which no mean can take")
    return number


def lacks_main(rewards: Rewards) -> bool:
    """Whether there are several numbers, and nothing says which is the reward."""
    return len(rewards) > 1 and MAIN_REWARD not in rewards


def no_main_error(rewards: Rewards, source: str) -> FabricError:
    message = (
        f"The {source} gave several numbers ({', '.join(rewards):.200}). Name one of them {MAIN_REWARD!r}."
    )
    return error_for("scorer_failed", message, stage="score")


def graded(result: TaskResult, rewards: Rewards | None = None) -> TaskResult:
    """Return the result with its reward set.

    Without `rewards`, the check's exit status decides. Without a check either, the status of the turns does.
    """
    if rewards is None:
        rewards = {MAIN_REWARD: float(result.check.passed if result.check else result.status == "succeeded")}
    if lacks_main(rewards):
        return result.model_copy(update={"reward": None, "rewards": rewards, "passed": False})
    reward = rewards[MAIN_REWARD] if MAIN_REWARD in rewards else next(iter(rewards.values()))
    passed = reward >= 1 and (result.check is None or result.check.passed)
    return result.model_copy(update={"reward": reward, "rewards": rewards, "passed": passed})
