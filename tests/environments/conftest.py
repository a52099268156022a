import pytest

from deephost_adapter.environments import open_environment
from tests.environments.support import LIVE, Sleeper, spec_for, using_provider, using_standin


@pytest.fixture(params=["shell", "bubblewrap", "b3os"])
def provider(request, tmp_path):
    with using_provider(request.param, tmp_path):
        yield request.param


@pytest.fixture
def standin(tmp_path):
    with using_standin(tmp_path / "b3os") as control:
        yield control


@pytest.fixture
async def environment(spec):
    async with open_environment(spec) as opened:
        yield opened


@pytest.fixture
def spec(provider, tmp_path):
    return spec_for(tmp_path, provider)


@pytest.fixture
def sleeper(provider):
    if provider == "b3os" and LIVE:
        pytest.skip("A live sandbox's processes cannot be seen from here.")
    return Sleeper()
