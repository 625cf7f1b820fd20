"""Flags, variables and the config file."""

from tests.service.cli.support import read_view
from tests.service.support import read_records


def test_flags_override_variables_which_override_config_file(drumlin, events, tmp_path, monkeypatch):
    config = """
        source = "events.jsonl"
        name = "file"
        report-every = 1000
        ignore = ["x2"]
        examples = false
        reports = "peaks=p"
        role = { x0 = "number" }
    """
    (tmp_path / "d.toml").write_text(config)
    assert drumlin("run", "--config", "d.toml").exit_code == 0
    monkeypatch.setenv("DRUMLIN_NAME", "variable")
    monkeypatch.setenv("DRUMLIN_CONFIG", "d.toml")
    drumlin("run")
    drumlin("run", "--name", "flag")
    expected = [(name, events) for name in ("file", "variable", "flag") for events in (1000, 1500)]
    assert [(report["model"], report["events"]) for report in read_records(tmp_path / "p")] == expected
    model = read_view(drumlin)
    assert [field["name"] for field in model["fields"] if field["used"]] == ["x0", "x1"]
    assert not any(cluster["examples"] for cluster in model["clusters"])


def test_kafka_options_merge_file_variable_and_flags(drumlin, tmp_path, monkeypatch):
    (tmp_path / "d.toml").write_text('kafka = { username = "me", group = "file", compression = "gzip" }')
    monkeypatch.setenv("DRUMLIN_KAFKA", "password=secret group=variable")
    captured_options = []
    monkeypatch.setattr(
        "drumlin.service.cli.app.run_stream",
        lambda *arguments: captured_options.append(arguments[3].kafka_options),
    )
    drumlin("run", "-", "--config", "d.toml", "--kafka", "compression=lz4")
    assert captured_options == [
        {"username": "me", "password": "secret", "group": "variable", "compression": "lz4"}
    ]
