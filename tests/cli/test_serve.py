"""What `ferrule serve` makes of its flags."""

import json
import urllib.request

from ferrule.workflow import example_files
from tests.support.server import ServerProcess


def test_a_workflows_model_gets_the_key_that_the_flags_name(provider, tmp_path):
    provider.script = lambda body: "A poem."
    flags = ["--workflow", str(example_files()["haiku"]), "--model", "test-model"]
    flags += ["--base-url", provider.url, "--api-key-env", "GATEWAY_KEY"]
    with ServerProcess(tmp_path, *flags, environment={"GATEWAY_KEY": "of-the-gateway"}) as server:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{server.url}/v1/workflows/haiku/runs", b"{}", headers)
        with urllib.request.urlopen(request) as reply:
            assert json.load(reply)["status"] == "completed"
    assert {headers["Authorization"] for headers in provider.headers} == {"Bearer of-the-gateway"}
