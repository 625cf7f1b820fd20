"""The ACL rules in the operations page suffice, and credentials appear in no output or stored value."""

import re
from pathlib import Path

import pytest

from testkit.servers.redis_groups import ProxiedRedis, RedisCluster, SentinelRedis
from tests.service.adapters.redis.support import append_entries, read_stream_records
from tests.service.support import generate_blobs

PAGE = Path(__file__).parents[4] / "docs" / "operations.md"
RULES = {
    use: rules.replace("\\", "").split()
    for use, rules in re.findall(r"^\| ([^|]+) \| `([^`]*\+[^`]*)` \|$", PAGE.read_text(), re.MULTILINE)
}
USES = {
    "store": "The store",
    "reader": "The store, read only",
    "source": "A source",
    "destination": "A destination",
}
PASSWORD = "hunter2"
# redis-py sends CLIENT SETINFO on connecting, and ignores a refusal.
IGNORED_REFUSALS = {"client|setinfo"}


def create_user(server, name, rules):
    rules = [rule.replace("INPUT", "in").replace("OUTPUT", "out") for rule in rules]
    server.create_client().execute_command("ACL", "SETUSER", name, "on", f">{PASSWORD}", *rules)


def add_credentials(url, user, password=PASSWORD):
    return url.replace("://", f"://{user}:{password}@")


@pytest.mark.parametrize("group_type", [ProxiedRedis, SentinelRedis, RedisCluster])
def test_documented_permissions_suffice(start_server, drumlin, tmp_path, group_type):
    group, is_cluster = start_server(group_type), group_type is RedisCluster
    for server in group.servers:
        for user, use in USES.items():
            create_user(server, user, RULES[use] + RULES["In a Cluster, also"] * is_cluster)
    query = ""
    if group_type is SentinelRedis:
        create_user(group.sentinel, "locator", RULES["On a Sentinel"])
        query = f"sentinel_username=locator&sentinel_password={PASSWORD}"
    store, reader, source, destination = (f"{add_credentials(group.url, user)}?{query}" for user in USES)
    source, destination = (
        f"{source}&stream=in".replace("?&", "?"),
        f"{destination}&stream=out".replace("?&", "?"),
    )
    append_entries(group.find_primary("in") if is_cluster else group, generate_blobs(1200))
    export = tmp_path / "m.drumlin"
    for *arguments, state in [
        ("run", source, "--assignments", destination, "--until-idle", "0.2s", store),
        ("clusters", reader),
        ("export", export, store),
        ("import", export, "--name", "copy", store),
        ("reset", "--name", "copy", "--yes", store),
    ]:
        result = drumlin(*arguments, "--state", state)
        assert result.exit_code == 0, result.stderr
        assert PASSWORD not in result.stdout + result.stderr
    assert len(read_stream_records(group.find_primary("out") if is_cluster else group)) == 1200
    assert PASSWORD.encode() not in export.read_bytes()
    for client in (server.create_client() for server in group.servers):
        assert {entry["object"] for entry in client.acl_log()} <= IGNORED_REFUSALS
        if client.info("replication")["role"] == "master":
            tables = [client.hgetall(key) for key in client.scan_iter(_type="hash")]
            assert PASSWORD not in repr(tables)


@pytest.mark.parametrize("command", ["eval", "hset", "xadd", "xrange"])
def test_missing_permission_is_a_usage_error(redis_server, drumlin, command):
    create_user(redis_server, "user", ["~*", "+@all", f"-{command}"])
    append_entries(redis_server, generate_blobs(100))
    url = add_credentials(redis_server.url, "user")
    result = drumlin(
        "run",
        f"{url}?stream=in",
        "--state",
        url,
        "--assignments",
        f"{url}?stream=out",
        "--until-idle",
        "0.1s",
    )
    assert result.exit_code == 2 and "permission" in result.stderr
    assert PASSWORD not in result.stderr


def test_error_that_quotes_arguments_reveals_no_password(start_redis, drumlin):
    server = start_redis(config={"rename-command": ("AUTH", "HIDDEN")})
    result = drumlin("clusters", "--state", add_credentials(server.url, "user"))
    assert "unknown command" in result.stderr
    assert PASSWORD not in result.stderr
