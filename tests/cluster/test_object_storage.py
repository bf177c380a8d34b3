"""A deployment on s3://, whose nodes were started without the keys."""

import json
import os

import pytest

import segrank
from tests.cluster.ray_nodes import ray_nodes
from tests.cluster.support import run_segrank
from tests.storage.test_s3 import KEYS, endpoint  # noqa: F401


@pytest.mark.slow
def test_the_launchers_keys_reach_every_node_and_no_log(endpoint, tmp_path, monkeypatch):  # noqa: F811
    for name in [name for name in os.environ if name.startswith(("AWS_", "SEGRANK_S3_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ray_nodes(2) as nodes:
        own = {"AWS_ENDPOINT_URL": endpoint, "SEGRANK_CACHE_DIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
        for name, value in (KEYS | own | nodes.client_environment).items():
            monkeypatch.setenv(name, value)
        rows = [{"id": key, "text": "sea " * key + "ship"} for key in range(4)]
        with segrank.connect("s3://tests/cluster") as db:
            db.create("books", rows, id="id", text={"text": "standard"}, segment_rows=1)

        launched = run_segrank("up", "--data", "s3://tests/cluster", "--replicas", 2, "--address", "auto", "--json")
        assert launched.returncode == 0, launched.stderr
        assert [node["workers"] for node in json.loads(launched.stdout)["nodes"]] == [1, 1]
        assert run_segrank("delete", "books", "--filter", "id == 3", "--address", "auto").returncode == 0
        assert run_segrank("count", "books", "--filter", "id > 0", "--address", "auto").stdout == "2\n"

        secret = KEYS["AWS_SECRET_ACCESS_KEY"].encode()
        logs = [path for path in nodes.folder.rglob("*") if path.is_file()]
        assert len(logs) > 5
        assert [path for path in logs if secret in path.read_bytes()] == []
