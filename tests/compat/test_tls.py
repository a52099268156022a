import ssl
from pathlib import Path

import certifi
import httpcore2
import pytest
from langchain_openai import ChatOpenAI

from deephost_adapter.compat.tls import make_contexts_ahead
from deephost_adapter.models.clients.openai_compatible import _tls_context


@pytest.fixture
def made(monkeypatch, tmp_path):
    """The contexts that the library has made, each with one certificate."""
    first, second = Path(certifi.where()).read_text().split("-----END CERTIFICATE-----")[:2]
    for name, text in (("first.pem", first), ("second.pem", second)):
        (tmp_path / name).write_text(f"{text}-----END CERTIFICATE-----\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "first.pem"))
    contexts = []

    def recording(make=httpcore2.default_ssl_context, **options):
        contexts.append(make(**options))
        return contexts[-1]

    monkeypatch.setattr(httpcore2, "default_ssl_context", recording)
    make_contexts_ahead()
    return contexts


def test_a_model_client_takes_the_ready_contexts_and_a_later_one_gets_its_own(made):
    ChatOpenAI(model="m", api_key="key", base_url="http://127.0.0.1:9/with-ready-contexts")
    assert len(made) == 2
    later = httpcore2.default_ssl_context()
    assert made[2:] == [later]
    assert {(each.verify_mode, each.check_hostname) for each in made} == {(ssl.CERT_REQUIRED, True)}


def test_a_runtime_with_other_certificates_gets_those(made, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "second.pem"))
    assert httpcore2.default_ssl_context().get_ca_certs() != made[0].get_ca_certs()


def test_a_certificate_file_that_was_replaced_is_read_again(made, tmp_path):
    before = _tls_context()
    (tmp_path / "second.pem").replace(tmp_path / "first.pem")
    assert httpcore2.default_ssl_context().get_ca_certs() != made[0].get_ca_certs()
    assert _tls_context().get_ca_certs() != before.get_ca_certs()


def test_a_library_that_changes_how_contexts_are_made_is_obeyed(made, monkeypatch):
    own = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: own)
    assert httpcore2.default_ssl_context() is own


def test_a_missing_certificate_file_fails_the_client_and_not_the_template(made, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    make_contexts_ahead()
    with pytest.raises(FileNotFoundError):
        httpcore2.default_ssl_context()
