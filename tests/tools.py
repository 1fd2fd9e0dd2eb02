"""Running the external programs that tests need."""

import shutil
import subprocess

import pytest


def run(*command, cwd=None, env=None):
    """Its standard output. A missing program skips the test, and a failing one fails it."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
