import os

import pytest

from tests.environments.support import need_bubblewrap
from tests.support.web import make_certificates, web_server


@pytest.fixture(autouse=True)
def no_proxy_of_this_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def site(tmp_path):
    """The folder that `web` serves."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/hello").write_text("hello from outside\n")
    return tmp_path / "site"


@pytest.fixture
def web(site):
    with web_server(site) as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def allowing(config):
    """Makes `config` that of a sandbox with this allow list."""
    need_bubblewrap()

    def configure(*allow, **settings):
        config["environment"] |= {
            "provider": "bubblewrap",
            "settings": {"network": {"allow": list(allow)}, **settings},
        }
        return config

    return configure
