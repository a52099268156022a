def test_config_may_be_left_out(cli, agent):
    assert "no config at agent.json" in cli("list").err
    agent()
    short = cli("run", "--json", "-i", "go").json["runtime_id"][8:16]
    assert len(cli("list", "--json").json) == 1
    assert cli("show", "--json", short).json == cli("show", "agent.json", short, "--json").json
    assert cli("diff", "--turn", 1, short).code == 0
    assert "Missing argument" in cli("show", "agent.json").err
    assert "no config at absent" in cli("show", "absent", short).err
    assert "no config at absent" in cli("rm", "absent", short).err
    assert "Nothing to remove" in cli("rm", "--older-than", "1w").err
    assert "Removed" in cli("rm", short, short[:6]).err


def test_the_config_is_found_from_a_subfolder_of_the_same_repository(cli, agent, tmp_path, monkeypatch):
    agent()
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    assert cli("list", "--json").json == []
    (tmp_path / "a/.git").mkdir()
    assert "no config at agent.json" in cli("list").err


def test_chat_tells_a_message_from_a_mistyped_config(cli, agent):
    agent()
    for message in ("hello", "fix a/b.json", "Why?", "/review", "word " * 2000):
        assert "needs a terminal" in cli("chat", message).err
    for path in ("agnet.json", "demo/absent"):
        assert f"no config at {path}" in cli("chat", path).err
