from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from deephost import Fabric
from tests.support.configs import deepagents
from tests.support.model_server import call

# These are always on different days.
WEST, EAST = "Etc/GMT+12", "Etc/GMT-14"


def today(zone):
    return f"{datetime.now(ZoneInfo(zone)):%Y-%m-%d}"


async def test_a_new_day_leaves_the_start_of_the_request_as_it_was(config, model):
    config["harness"] = deepagents(current_date=True)
    model.will("One.", call("ls", path="/"), "Two.", "Three.", "A summary.", "Four.")
    async with await Fabric().start_runtime(config, env={"TZ": WEST}) as runtime:
        await runtime.invoke(input="first")
    async with await Fabric().start_runtime(config, resume=runtime.runtime_id, env={"TZ": EAST}) as runtime:
        await runtime.invoke(input="second")
        await runtime.invoke(input="third")
        assert "Today's date" not in str(runtime.messages)
        await runtime.compact()
        await runtime.invoke(input="fourth")
    sent = [request.body["messages"] for request in model.requests]
    assert today(WEST) in str(sent[0][0])
    assert today(EAST) in model.requests[1].last and model.requests[3].last == "third"
    for earlier, later in pairwise(sent[:4]):
        assert later[: len(earlier)] == earlier
    assert today(EAST) in str(sent[-1][0])
