"""The examples in the gateway's pages, which need a running server, with only its address changed."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_pymilvus_examples(server):
    names = {}
    for block in blocks("milvus.md", "py"):
        exec(block.replace("http://localhost:19530", server.grpc), names)
    names["client"].close()


def test_the_curl_examples(server):
    if not shutil.which("curl"):
        pytest.skip("curl is missing")
    for example in "".join(blocks("rest.md", "console")).split("$ curl ")[1:]:
        arguments, _, shown = example.rpartition("'\n")
        command = f"curl --fail --noproxy '*' {arguments}'".replace("localhost:19531", server.http)
        printed = subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
        assert shown.strip() in ("", printed)
