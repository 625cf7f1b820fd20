"""Redis or Valkey."""

from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from testkit.servers.process import HOST, Server, find_program

HINTS = {
    "redis-server": "apt-get install redis-server, or brew install redis",
    "valkey-server": "micromamba create -p .cache/tools -c conda-forge valkey-server, or brew install valkey",
}


class Redis(Server):
    """Keeps nothing on disk unless `config` or a SAVE command asks for it."""

    def __init__(self, directory, *, program="redis-server", password=None, tls=None, config=None, port=None):
        self._program = find_program(program, hint=HINTS[program])
        super().__init__(directory, port)
        self.password = password
        self.tls = tls
        self.config = {"bind": HOST, "port": self.port, "dir": self.directory, "save": ""}
        if password:
            self.config["requirepass"] = password
        if tls:
            self.config |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": tls.certificate,
                "tls-key-file": tls.key,
                "tls-ca-cert-file": tls.ca,
                "tls-auth-clients": "optional",
            }
        self.config |= config or {}

    @property
    def url(self):
        credentials = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"{'rediss' if self.tls else 'redis'}://{credentials}{HOST}:{self.port}/0"

    def create_client(self):
        security = {}
        if self.tls:
            security = {
                "ssl_ca_certs": str(self.tls.ca),
                "ssl_certfile": str(self.tls.certificate),
                "ssl_keyfile": str(self.tls.key),
            }
        return redis.Redis.from_url(self.url, protocol=2, retry=Retry(NoBackoff(), 0), **security)

    def build_command(self):
        command = [self._program]
        for name, value in self.config.items():
            command += [f"--{name}", *map(str, value if isinstance(value, tuple) else [value])]
        return command

    def is_ready(self):
        return "ready to accept connections" in self.read_log().lower()
