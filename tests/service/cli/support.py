import json
import sys

COMMAND = [sys.executable, "-m", "drumlin.service.cli"]


def read_view(drumlin, *options):
    return json.loads(drumlin("clusters", "--json", *options).stdout)
