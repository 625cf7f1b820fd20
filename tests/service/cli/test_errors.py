"""The messages and exit codes of mistakes."""

import socket

import pytest

from testkit.servers import find_free_port


@pytest.mark.parametrize(
    ("command", "exit_code", "cause"),
    [
        ("run absent.csv", 1, "No such file"),
        ("run empty.csv", 1, "empty"),
        ("run header.csv", 1, "no events"),
        ("tendency header.csv", 1, "no events"),
        ("run events.jsonl --state .", 2, "is a directory"),
        ("run events.jsonl --assignments header.csv", 2, "not a table of assignments"),
        ("run events.jsonl --rejects header.csv", 2, "output is JSON Lines"),
        ("run events.jsonl --assignments out.jsonl.zst", 2, "cannot write .zst"),
        ("run events.jsonl --assignments binary", 2, "would corrupt it"),
        ("run kafka://127.0.0.1:{closed}/t --rejects kafka://localhost:{closed}/t", 2, "name of the input"),
        ("run events.jsonl --reports http://127.0.0.1:99999/hunter2", 2, "port"),
        ("run events.jsonl --config list.toml", 2, "one value"),
        ("run file:///events.jsonl", 2, "a source is"),
        ("run ~nobody-at-all/x", 1, "No such file"),
        ("run absent/*.csv", 1, "no file in"),
        ("run", 2, "SOURCE"),
        ("run 127.0.0.1:{closed}/events", 2, "kafka://"),
        ("run events.jsonl --state localhost:{closed}", 2, "looks like a server"),
        ("run events.jsonl --state :hunter2@127.0.0.1:{closed}/0", 2, "looks like a server"),
        ("run events.jsonl --assignments kafka:/127.0.0.1/out", 2, "looks like a server"),
        ("run events.jsonl --state redis://me:hunter2/0", 2, "not of the form"),
        ("run events.jsonl --state redis://127.0.0.1:99999/0", 2, "not of the form"),
        ("run events.jsonl header.csv", 2, "a glob in quotes"),
        ("run events.jsonl --output out.csv", 2, "No such option: --output; did you mean --assignments?"),
        ("clusters events", 2, "with --name"),
        ("runn x", 2, "Did you mean 'run'"),
        ("run events.jsonl --reprots x", 2, "--reports"),
        ("run events.jsonl --config typo.toml", 2, "did you mean 'reports'"),
        ("run events.jsonl --config absent.toml", 2, "absent.toml"),
        ("run events.jsonl --config events.jsonl", 2, "not valid TOML"),
        ("run events.jsonl --report-every often", 2, "30s"),
        ("run events.jsonl --seed x", 2, "--seed"),
        ("run events.jsonl --name a/b", 2, "name"),
        ("run events.jsonl --role x0=colour", 2, "not a role"),
        ("run events.jsonl --by tenant", 1, "no value for 'tenant'"),
        ("run events.jsonl --reports alerts=x", 2, "not a kind of report"),
        ("run events.jsonl --assignments events.jsonl", 2, "the input"),
        ("run events.jsonl --assignments events.jsonl/x", 2, "cannot write"),
        ("run events.jsonl --assignments https://127.0.0.1/hunter2", 2, "--assignments takes"),
        ("run events.jsonl --state redis://:hunter2@127.0.0.1:{closed}/0", 3, "cannot reach"),
        ("run events.jsonl --state postgres://me:hunter2@127.0.0.1/db", 2, "--state takes"),
        ("run events.jsonl redis://:hunter2@127.0.0.1/0", 2, "extra argument"),
        ("run events.jsonl --http 127.0.0.1:{busy}", 2, "in use"),
        ("run events.jsonl --http here", 2, "HOST:PORT"),
        ("run kafka://me:hunter2@127.0.0.1:{closed}/events", 3, "cannot reach"),
        ("run kafka://127.0.0.1:{closed}/t --schema http://me:hunter2@127.0.0.1", 2, "to --schema-registry"),
        ("run kafka://127.0.0.1:{closed}", 2, "topic"),
        ("run kafka://127.0.0.1:{closed}/events?pasword=hunter2", 2, "not a Kafka option"),
        ("run redis://127.0.0.1:{closed}/0", 2, "?stream="),
        ("clusters", 2, "no store"),
        ("serve", 2, "no store"),
        ("import events.jsonl", 4, "not a Drumlin state"),
    ],
)
def test_user_error_prints_one_line(drumlin, events, tmp_path, command, exit_code, cause):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "header.csv").write_text("a,b\n")
    (tmp_path / "binary").write_bytes(bytes(9))
    (tmp_path / "list.toml").write_text('state = ["a", "b"]')
    (tmp_path / "typo.toml").write_text('reprots = "x"')
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = drumlin(*command.format(closed=find_free_port(), busy=busy.getsockname()[1]).split())
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (exit_code, "", 1), (
        result.stderr
    )
    assert cause in result.stderr
    assert "hunter2" not in result.stderr
