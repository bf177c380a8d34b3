"""Third-party clients, each in its own environment under .tools/, which .ci/install-clients fills."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.gateway.serving import GUIDE_QUERY, TOOLS, check_the_documents_examples, same

SCRIPTS = Path(__file__).parent / "clients"
QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
}


def run(*command, **environment):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | QUIET | environment)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()[-1]


def test_the_node_sdk(server, guide, article):
    modules = TOOLS / "node" / "node_modules"
    if not (shutil.which("node") and modules.is_dir()):
        pytest.skip("Node or Milvus's Node SDK is missing; run .ci/install-clients")
    found = json.loads(run("node", SCRIPTS / "node_sdk.cjs", server.target, json.dumps(GUIDE_QUERY), NODE_PATH=modules))
    life = found.pop("life")
    rankings = {example: dict(hits) for example, hits in found.items()}
    check_the_documents_examples(rankings)
    assert rankings["rrf_class"] == rankings["rrf"]
    same(rankings["weighted_class"], {2: 0.42 + 0.9, 1: 0.56 + 0.3, 3: 0.6})
    assert (life["pages"], life["hats"]) == ([1, 2, 3, 4], [2])
    dynamic = {"$meta": {"color": "red"}}
    assert life["rows"] == [{"id": "1", "stock": None} | dynamic, {"id": "2", "stock": 2} | dynamic]


@pytest.mark.parametrize("library", ["langchain", "llamaindex"])
def test_an_integration(server, library):
    if not (TOOLS / library / "installed").exists():
        pytest.skip(f"{library} is missing; run .ci/install-clients")
    assert run(TOOLS / library / "bin" / "python", SCRIPTS / f"with_{library}.py", server.grpc) == "passed"
