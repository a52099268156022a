"""Real package managers and git, through the proxy, against servers on loopback."""

import io
import json
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import git, skip_except_in_ci
from tests.support.web import PROXY_PASSWORD, WEB_ADDRESS, company_proxy, web_server

pytestmark = pytest.mark.slow

COMMANDS = {
    "pip": "python3 -m pip install -q --retries 0 --target site --index-url $URL/simple --trusted-host $PLAIN "
    "greeting && cat site/greeting.py",
    "uv": "$UV pip install -q --python python3 --target site --index-url $URL/simple greeting "
    "&& cat site/greeting.py",
    "npm": "npm install --no-audit --no-update-notifier --fetch-retries 0 --registry $URL/npm/ greeting "
    "&& cat node_modules/greeting/index.js",
    "git": "git clone -q $URL/greeting.git && cat greeting/text",
    "curl": "curl -sSf $URL/hello",
}
CA_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CURL_CA_BUNDLE")
TEXT = "hello from outside"


def publish_wheel(site):
    folder, name = site / "simple/greeting", "greeting-1.0-py3-none-any.whl"
    folder.mkdir(parents=True)
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')
    with zipfile.ZipFile(folder / name, "w") as wheel:
        wheel.writestr("greeting.py", f"# {TEXT}\n")
        wheel.writestr(
            "greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"
        )
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "greeting.py,,\n")


def publish_npm_package(site, url):
    (site / "npm").mkdir()
    manifest = {"name": "greeting", "version": "1.0.0"}
    with tarfile.open(site / "npm/greeting.tgz", "w:gz") as archive:
        for name, text in (("package.json", json.dumps(manifest)), ("index.js", f"// {TEXT}\n")):
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**manifest, "dist": {"tarball": f"{url}/npm/greeting.tgz"}}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (site / "npm/greeting").write_text(json.dumps(listing))


def publish_repository(site):
    source = site.with_name("source")
    source.mkdir()
    (source / "text").write_text(TEXT)
    git(source, "init", "-q")
    git(source, "add", "text")
    git(source, "commit", "-m", "Greet")
    git(site, "clone", "--bare", source, "greeting.git")
    git(site / "greeting.git", "update-server-info")


@pytest.mark.parametrize("route", ["direct", "by name through a company's proxy"])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("program", COMMANDS)
async def test_a_program_works_once_its_host_is_allowed(
    fabric, allowing, site, certificates, program, scheme, route
):
    uv, node = Path(sys.executable).with_name("uv"), shutil.which("node")
    if not (uv.exists() and node):
        skip_except_in_ci("uv or Node.js is not installed")
    node_folder = Path(node).resolve().parents[1]
    config = allowing(read_only_paths=[str(certificates / "ca.pem"), str(uv), str(node_folder)])
    answers, asked = ["no", "once"], []

    async def ask(host):
        asked.append(host)
        return answers.pop(0)

    secure = certificates if scheme == "https" else None
    with web_server(site, certificates=secure) as web, company_proxy() as company:
        place, env = web.place, {}
        if route != "direct":
            place = place.replace(WEB_ADDRESS, "packages.example.test")
            proxy = f"http://ann:{PROXY_PASSWORD}@{company.place}"
            env = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
        publish_wheel(site)
        publish_npm_package(site, f"{scheme}://{place}")
        publish_repository(site)
        config["environment"]["env"] = {
            **dict.fromkeys(CA_VARIABLES, str(certificates / "ca.pem")),
            "URL": f"{scheme}://{place}",
            "PLAIN": "none.test" if secure else place,
            "UV": str(uv),
            "npm_config_globalconfig": "/dev/null",  # This machine's may name a registry or certificates.
            "UV_HTTP_RETRIES": "0",
            "PATH": f"/usr/bin:/bin:{node_folder}/bin",
        }
        async with fabric.start_runtime(config, env=env, on_network_request=ask) as runtime:
            refused = await runtime.execute(COMMANDS[program])
            assert refused.exit_code != 0 and f"refused a connection to {place}" in refused.output
            assert web.seen == []
            done = await runtime.execute(COMMANDS[program])
            assert done.exit_code == 0 and TEXT in done.output, done.output
    assert asked == [place, place]
