"""An allow list in a real sandbox, through a real host."""

import asyncio
import hashlib
import random
import shlex
from contextlib import suppress
from urllib.parse import quote

import psutil
import pytest

from deephost import FabricError
from tests.support.configs import tool_results
from tests.support.model_server import call
from tests.support.web import PROXY_PASSWORD, WEB_ADDRESS, company_proxy, web_server

HELLO = "hello from outside\n"


def raw(request):
    """A command that sends these bytes to the proxy, and prints the answer."""
    return f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf %s {shlex.quote(request)} >&3; cat <&3"


async def test_commands_reach_the_listed_hosts_and_nothing_else(fabric, allowing, model, web, site):
    with web_server(site) as other, web_server(site, address="127.0.0.1") as local:
        model.will(
            call("execute", command=f"curl -s {web.place}/hello; curl -sp {other.place}/hello"), "Done."
        )
        async with fabric.start_runtime(allowing(web.place, local.place)) as runtime:
            result = await runtime.invoke(input="Fetch.")
            refusal = f"The sandbox refused a connection to {other.place}: it is not in environment.settings"
            assert tool_results(result)[0].startswith(f"{HELLO}[{refusal}")
            assert [refusal in warning for warning in result.warnings] == [True]
            assert web.place in str(model.requests[0].body)

            ignoring = await runtime.execute(f"curl -s --noproxy '*' {other.place}/hello")
            assert (ignoring.exit_code, ignoring.output) == (7, "")
            for server in (web, local):
                assert (await runtime.execute(f"curl -s --noproxy '*' {server.place}/hello")).output == HELLO
        assert other.seen == []


async def test_the_proxy_passes_on_what_was_checked(fabric, allowing, web, site, workspace):
    data = random.Random(0).randbytes(12 << 20)
    (site / "large").write_bytes(data)
    digest = hashlib.sha256(data).hexdigest()
    async with fabric.start_runtime(allowing(web.place)) as runtime:

        async def output(command):
            return (await runtime.execute(command)).output

        assert digest in await output(f"curl -s {web.place}/large | (sleep 0.2; tee large) | sha256sum")
        assert digest in await output(f"curl -s --data-binary @large {web.place} | sha256sum")
        assert digest in await output(f"curl -sp --data-binary @large {web.place} | sha256sum")
        many = f"curl -s --no-progress-meter -Z --parallel-immediate --parallel-max 300 '{web.place}/hello?[1-300]'"
        assert await output(many) == HELLO * 300

        web.seen.clear()
        first = f"GET http://{web.place}/hello HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\n\r\n"
        assert (await output(raw(first * 2))).count(HELLO) == 1
        [(line, headers)] = web.seen
        assert (line, dict(headers)) == ("GET /hello HTTP/1.1", {"Host": web.place, "Connection": "close"})
        for bad in ("hello", "GET /hello HTTP/1.0", "CONNECT *.test:1 HTTP/1.0", "CONNECT a.test HTTP/1.0"):
            assert (await output(raw(f"{bad}\r\n\r\n"))).startswith("HTTP/1.1 400")

        await output("python3 -m http.server -b 127.0.0.1 8000 &")
        own = "until curl -sI localhost:8000; do sleep 0.05; done"
        assert (await output(own)).startswith("HTTP/1.0 200")


async def test_a_listed_host_that_is_down_is_not_reported_as_refused(fabric, allowing, site):
    with web_server(site) as gone:
        pass
    async with fabric.start_runtime(allowing(gone.place)) as runtime:
        output = (await runtime.execute(f"curl -si {gone.place}")).output
    assert output.startswith("HTTP/1.1 502") and "refused a connection" not in output


async def test_a_replaced_sandbox_keeps_its_proxy(fabric, allowing, web):
    async with fabric.start_runtime(allowing(web.place)) as runtime:
        host = psutil.Process((await runtime.invoke(input="Hello.")).metadata["host_pid"])
        [sandbox] = host.children()
        sandbox.kill()
        with suppress(FabricError):
            while True:
                await runtime.execute("sleep 0.05")
        assert (await runtime.execute(f"curl -s {web.place}/hello")).output == HELLO


async def test_setup_is_told_what_was_refused(fabric, allowing, web):
    with pytest.raises(FabricError, match=f"refused a connection to {web.place}"):
        await fabric.start_runtime(allowing(setup=f"curl -sf {web.place}/hello"))


async def test_it_chains_to_a_companys_proxy(fabric, allowing, web, site, certificates):
    config = allowing("*.example.test", read_only_paths=[str(certificates / "ca.pem")])
    config["environment"]["env_names"] = ["HTTPS_PROXY"]  # As was needed with `network: true`.
    with company_proxy() as company, web_server(site, certificates=certificates) as secure:
        url = f"http://ann:{quote(PROXY_PASSWORD)}@{company.place}"
        plain, tunnelled = (each.place.replace(WEB_ADDRESS, "a.example.test") for each in (web, secure))
        fetch = f"curl -s --cacert {certificates}/ca.pem {plain}/hello https://{tunnelled}/hello"
        env = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
        async with fabric.start_runtime(config, env=env) as runtime:
            assert (await runtime.execute(fetch)).output == HELLO * 2
            assert "connection to other.test:443" in (await runtime.execute("curl https://other.test")).output
            assert company.place not in (await runtime.execute("env")).output
        assert company.seen == [f"GET http://{plain}/hello", f"CONNECT {tunnelled}"]


async def test_a_program_that_ignores_the_variables_gets_the_same_answers(
    fabric, allowing, site, certificates
):
    with company_proxy() as company, web_server(site, certificates=certificates) as web:
        place = web.place.replace(WEB_ADDRESS, "a.example.test")
        config = allowing(place, read_only_paths=[str(certificates / "ca.pem")])
        env = {"HTTPS_PROXY": f"http://ann:{PROXY_PASSWORD}@{company.place}", "NO_PROXY": "127.0.0.1"}
        curl = f"env -i curl -s --cacert {certificates}/ca.pem"
        async with fabric.start_runtime(config, env=env) as runtime:
            await runtime.execute("for junk in '' x $(seq 99); do echo $junk > /dev/udp/127.0.0.1/53; done")
            assert (await runtime.execute(f"{curl} https://{place}/hello")).output == HELLO
            for url, named in (("https://Other.test", "other.test:443"), ("other.test", "other.test:80")):
                refused = await runtime.execute(f"{curl} {url}")
                assert refused.exit_code and f"refused a connection to {named}" in refused.output
            assert (await runtime.execute(f"{curl} localhost")).output == ""
        assert company.seen == [f"CONNECT {place}"]


async def test_the_caller_is_asked_once_for_a_command(fabric, allowing, web):
    answers, asked = ["no", "once", ValueError(), "always"], []

    async def ask(host):
        asked.append(host)
        answer = answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        return answer

    fetch = f"curl -sf {web.place}/hello & curl -sfp {web.place}/hello; wait; curl -sf {web.place}/hello"
    async with fabric.start_runtime(allowing(), on_network_request=ask) as runtime:
        outputs = [(await runtime.execute(fetch)).output for _ in range(5)]
    assert outputs[0] == f"[The sandbox refused a connection to {web.place}: the user said no.]\n"
    assert [output.count(HELLO) for output in outputs] == [0, 3, 0, 3, 3]
    assert asked == [web.place] * 4


@pytest.mark.slow
async def test_a_slow_answer_fails_neither_the_command_nor_the_turn(
    fabric, allowing, model, site, certificates
):
    async def ask(host):
        await asyncio.sleep(16)  # Past the turn's deadline, the command's with its grace, and the program's.
        return "once"

    config = allowing(read_only_paths=[str(certificates / "ca.pem")])
    config["runtime"]["timeout_seconds"] = 8
    with web_server(site, certificates=certificates) as web:
        fetch = f"import urllib.request as r; print(r.urlopen('https://{web.place}/hello', timeout=3).read())"
        command = f"SSL_CERT_FILE={certificates}/ca.pem python3 -c {shlex.quote(fetch)}"
        model.will(call("execute", command=command, timeout=4), "Done.")
        async with fabric.start_runtime(config, on_network_request=ask) as runtime:
            result = await runtime.invoke(input="Fetch.")
    assert result.status == "succeeded" and "hello from outside" in tool_results(result)[0]


async def test_a_cancel_withdraws_the_question(fabric, allowing, model, web):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def ask(host):
        asked.set()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    model.will(call("execute", command=f"curl {web.place}/hello"))
    async with fabric.start_runtime(allowing(), on_network_request=ask) as runtime:
        turn = asyncio.create_task(runtime.invoke(input="Fetch."))
        await asked.wait()
        await runtime.cancel()
        await withdrawn.wait()
        assert (await turn).status == "cancelled"
        assert "curl" not in (await runtime.execute("cat /proc/*/comm")).output
    assert web.seen == []
