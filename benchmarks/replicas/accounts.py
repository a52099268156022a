"""The replicas' `--auth` and `--auth-lookup`. Each replica gets a copy of this file."""

WITH_OWN_KEY = ("ada", "bob")
TENANTS = (*WITH_OWN_KEY, "cyd")


def key_of(name):
    return f"the-own-key-of-{name}"


def find(name):
    return {"id": name, "env": {"MODEL_KEY": key_of(name)} if name in WITH_OWN_KEY else {}}


def who(request):
    return find(request.headers.get("x-user", "talker"))
