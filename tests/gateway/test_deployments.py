"""The gateway with an embedding model, and twice in front of one standing deployment."""

import subprocess
import sys

import pytest
from pymilvus import MilvusClient

import segrank
from tests.gateway.serving import create, dense, running
from tests.ingest.model import require_model


def run_segrank(*arguments):
    done = subprocess.run([sys.executable, "-m", "segrank", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_embedded_field_is_written_and_searched_with_text(server, client):
    require_model()
    with segrank.connect(server.root) as db:
        db.create("embedded", [{"id": 1, "text": "stock markets fell"}], embed="text")
    client.insert("embedded", {"id": 2, "text": "a kitten purrs"})
    found = client.search("embedded", ["cat"], anns_field="text_vector", output_fields=["text_vector"])[0]
    assert found.ids == [2, 1]
    assert client.search("embedded", [found[1]["text_vector"]], anns_field="text_vector")[0].ids == [1, 2]


@pytest.mark.slow
def test_two_gateways_share_a_standing_deployment(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (config := tmp_path / "cluster.toml").write_text(f'data = "{tmp_path}/data"\nworkers = 1\n')
    run_segrank("up", "--config", config)
    try:
        with running("--address", "auto") as one, running("--address", "auto") as other:
            MilvusClient(one.grpc).create_database("shop")
            writer, reader = (MilvusClient(server.grpc, db_name="shop") for server in (one, other))
            create(writer, "shoes", {"v": dense(2)}, {"v": "IP"}, [{"id": 1, "v": [1.0, 0.0]}])
            writer.create_alias("shoes", "live")
            assert reader.search("live", [[1.0, 0.0]])[0].ids == [1]
        assert (one.process.returncode, other.process.returncode) == (0, 0)
    finally:
        run_segrank("down")
