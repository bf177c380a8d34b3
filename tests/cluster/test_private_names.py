"""The private parts of Ray that the cluster package relies on. A Ray upgrade must not change them unnoticed."""

import ast
import importlib.util
import mmap
from pathlib import Path

import pytest

from segrank.cluster.settings import LOOPBACK, SYSTEM_CONFIG

RAY = Path(importlib.util.find_spec("ray").origin).parent


def source_of(file, function):
    text = (RAY / file).read_text()
    found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef) and node.name == function)
    return ast.unparse(next(found))


@pytest.mark.parametrize(
    ("file", "function", "uses"),
    [
        ("_private/node.py", "start_head_processes", ["self.start_api_server(", "self.start_monitor("]),
        ("_private/node.py", "start_ray_processes", ["self.start_log_monitor("]),
        ("_private/worker.py", "connect", ["target=listen_error_messages"]),
        ("_private/worker.py", "init", ["'_node_ip_address'", "'_temp_dir'", "'_system_config'"]),
        ("_private/services.py", "get_node_ip_address", ["not ray_constants.ENABLE_RAY_CLUSTER"]),
        ("_private/utils.py", "read_ray_address", ["temp_dir: Optional[str]=None"]),
        ("experimental/internal_kv.py", "_internal_kv_put", ["overwrite: bool", "namespace", "== 0"]),
        ("experimental/internal_kv.py", "_internal_kv_get", ["namespace"]),
        ("experimental/internal_kv.py", "_internal_kv_list", ["namespace"]),
        ("experimental/internal_kv.py", "_internal_kv_del", ["namespace"]),
    ],
)
def test_the_names_that_are_replaced_or_called_still_do_their_job(file, function, uses):
    source = source_of(file, function)
    assert [use for use in uses if use not in source] == []


def test_ray_still_reads_each_setting():
    files = (
        "_private/ray_constants.py",
        "_private/auto_init_hook.py",
        "_common/usage/usage_lib.py",
        "_common/usage/usage_constants.py",
    )
    python = "".join((RAY / file).read_text() for file in files)
    assert [name for name in LOOPBACK if f'"{name}"' not in python] == []
    with (RAY / "_raylet.so").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as core:
        assert [name for name in SYSTEM_CONFIG if core.find(f"RAY_{name}\0".encode()) < 0] == []
