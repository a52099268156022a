"""The rules, on the functions that decide. Nothing here opens a connection."""

from contextlib import nullcontext
from ipaddress import ip_address

import pytest

from deephost import FabricConfigError
from deephost_adapter.environments.network.addresses import is_local, own_addresses
from deephost_adapter.environments.network.policy import NetworkPolicy, Refused
from deephost_adapter.environments.network.upstream import upstream_for
from deephost_config.network import HostPattern
from tests.environments.support import MODEL

OWN = {ip_address("192.0.2.7"), ip_address("2001:db8::7")}


@pytest.mark.parametrize(
    ("entry", "destination", "matches"),
    [
        ("example.com", "example.com:443", True),
        ("Example.COM.", "EXAMPLE.com.:22", True),
        ("example.com", "www.example.com:443", False),
        ("example.com", "example.com.example.org:443", False),
        ("example.com:443", "example.com:80", False),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "badexample.org:443", False),
        ("localhost:8080", "127.0.0.1:8080", True),
        ("192.0.2.1", "[::ffff:192.0.2.1]:80", True),
        ("[2001:DB8:0::1]:80", "[2001:db8::1]:80", True),
    ],
)
def test_what_an_entry_matches(entry, destination, matches):
    assert HostPattern.parse(entry).matches(HostPattern.parse(destination)) is matches


def plan(fabric, provider, network):
    environment = {"provider": provider, "settings": {"network": network}}
    return fabric.plan({"models": {"default": MODEL}, "environment": environment})


@pytest.mark.parametrize(
    "entry",
    [
        *("*", "*.", "a*.com", "https://example.com", "example.com/simple", "ann@example.com", "a b", "a\n"),
        *("example.com:0", "example.com:65536", "10.0.0.0/8", "2130706433", "0x7f.1", "*.0.2.1", "::1"),
        *("bücher.example", "\u212a.example", "127.0.0.1", "localhost", "[abc]", "a." * 130 + "com"),
    ],
)
def test_an_entry_that_is_no_host_is_refused(fabric, entry):
    with pytest.raises(FabricConfigError, match=r"environment\.settings\.network\.allow\W1\W+must "):
        plan(fabric, "bubblewrap", {"allow": ["example.com", entry]})


@pytest.mark.parametrize(
    ("provider", "network", "message"),
    [
        ("bubblewrap", ["example.com"], "must be true, false or an allow list"),
        ("bubblewrap", {"alow": []}, "did you mean 'allow'"),
        ("bubblewrap", {"allow": "example.com"}, "must be a valid list"),
        ("shell", {"allow": []}, "only bubblewrap can"),
        ("b3os", {"allow": []}, "only bubblewrap can"),
        ("boxes:make", {"allow": []}, "only bubblewrap can"),
        ("local", {"allow": []}, "has no settings"),
    ],
)
def test_an_allow_list_that_cannot_be_enforced_is_refused(fabric, provider, network, message):
    with pytest.raises(FabricConfigError, match=message):
        plan(fabric, provider, network)


def test_a_factory_keeps_a_network_setting_of_its_own(fabric):
    assert plan(fabric, "boxes:make", "bridge").config.environment.settings == {"network": "bridge"}


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "169.254.169.254", "100.100.100.200", "168.63.129.16"),
        *("224.0.0.1", "192.0.2.7", "::", "::1", "fe80::1%eth0", "fd00:ec2::254", "2001:db8::7"),
        *("::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a9fe:a9fe", "2002:7f00:1::", "::ffff:192.0.2.7"),
    ],
)
def test_local_addresses(address):
    assert is_local(ip_address(address), OWN)


@pytest.mark.parametrize("address", ["192.0.2.8", "10.1.2.3", "2001:db8::8", "64:ff9b::c000:208"])
def test_other_addresses(address):
    assert not is_local(ip_address(address), OWN)


def test_this_machines_addresses_are_found():
    assert ip_address("127.0.0.1") in own_addresses()


def test_a_name_leads_to_a_local_address_only_if_that_is_listed_too():
    policy = NetworkPolicy(["example.com", "127.0.0.1:8080"], None, nullcontext)
    local, remote = ip_address("127.0.0.1"), ip_address("192.0.2.8")
    assert policy.usable_addresses(HostPattern("example.com", 80), [local, remote], OWN) == [remote]
    assert policy.usable_addresses(HostPattern("example.com", 8080), [local], OWN) == [local]
    with pytest.raises(Refused, match=r"example\.com:80: it leads to a local address"):
        policy.usable_addresses(HostPattern("example.com", 80), [local, *OWN], OWN)


async def test_nobody_is_asked_about_a_metadata_service_or_between_commands():
    async def always(host):
        return "always"

    policy = NetworkPolicy([], always, nullcontext)
    with policy.command(), pytest.raises(Refused):
        async with policy.admit(HostPattern("169.254.169.254", 80)):
            pass
    with pytest.raises(Refused):
        async with policy.admit(HostPattern("example.com", 443)):
            pass
    assert policy.allowed == [] and len(policy.take_refusals()) == 2


@pytest.mark.parametrize(
    ("destination", "environ", "expected"),
    [
        ("example.com:443", {}, None),
        ("example.com:443", {"HTTP_PROXY": "http://corp:1"}, None),
        ("example.com:443", {"HTTPS_PROXY": "http://corp:1", "https_proxy": "corp:2"}, ("corp", 2)),
        ("example.com:443", {"ALL_PROXY": "http://corp"}, ("corp", 80)),
        ("a.example.com:443", {"HTTPS_PROXY": "corp:1", "NO_PROXY": "x, .example.com"}, None),
        ("example.com:443", {"HTTPS_PROXY": "corp:1", "no_proxy": "*"}, None),
        ("127.0.0.1:443", {"HTTPS_PROXY": "corp:1"}, None),
    ],
)
def test_which_upstream_proxy_is_used(destination, environ, expected):
    upstream = upstream_for(HostPattern.parse(destination), "https", environ)
    assert (upstream and (upstream.host, upstream.port)) == expected


@pytest.mark.parametrize("url", ["socks5://ann:hunter2@corp:1", "http://ann:hunter2/@corp"])
def test_an_unusable_upstream_proxy_is_not_bypassed(url):
    with pytest.raises(OSError, match="HTTPS_PROXY must have the form") as raised:
        upstream_for(HostPattern("example.com", 443), "https", {"HTTPS_PROXY": url})
    assert "hunter2" not in str(raised.value)
