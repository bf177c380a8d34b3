"""Runs the `segrank` command in this process."""

import contextlib
import io
import json
import sys
from typing import NamedTuple
from unittest import mock

from segrank.cli.main import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def segrank(*arguments, stdin="", status=0):
    """Check the exit status, unless `status` is None."""
    out, err = io.StringIO(), io.StringIO()
    given = io.TextIOWrapper(io.BytesIO(stdin.encode() if isinstance(stdin, str) else stdin))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), mock.patch.object(sys, "stdin", given):
        result = Result(run([str(argument) for argument in arguments]), out.getvalue(), err.getvalue())
    assert status is None or result.status == status, result
    return result


def refusal(*arguments, stdin=""):
    """Return the error of a command that must fail with a message and no result."""
    result = segrank(*arguments, stdin=stdin, status=None)
    assert result.status != 0 and not result.out and "error: " in result.err, result
    return result.err.partition("error: ")[2].rstrip()
