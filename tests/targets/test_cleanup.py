"""However ortdiff ends, in the middle of a run that never would, it leaves no process and no file."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.runtimes import OLD_JSEP, descendants, require, survivors

PROGRAM = """
import sys
from ortdiff.targets import open_target
from ortdiff.targets.base import TargetSettings
from tests.runtimes import assert_works, endless_loop

with open_target(sys.argv[1], TargetSettings()) as target:
    assert_works(target)
    print("running", flush=True)
    target.run(*endless_loop())
"""


@pytest.mark.parametrize(
    ("name", "number"),
    [
        (OLD_JSEP, signal.SIGINT),
        (OLD_JSEP, signal.SIGKILL),
        ("ort-webgpu", signal.SIGINT),
        ("ort-webgpu", signal.SIGTERM),
    ],
)
def test_nothing_is_left_behind(name, number, tmp_path, pytestconfig):
    program = subprocess.Popen(
        [sys.executable, "-c", PROGRAM, require(name)],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),  # a background job ignores it
    )
    with program:
        assert program.stdout.readline() == b"running\n"
        time.sleep(0.3)
        started = descendants(psutil.Process(program.pid))
        os.killpg(program.pid, number)  # as a terminal does
        program.wait(20)
    assert started
    assert not survivors(started)
    assert [path.name for path in tmp_path.iterdir() if path.name != "node-compile-cache"] == []


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_an_idle_child_does_not_outlive_the_program(ending, pytestconfig):
    script = PROGRAM.replace('    print("running", flush=True)', 'print("idle", flush=True)')
    script = script.replace("    target.run(*endless_loop())", "sys.stdin.read()")
    command = [sys.executable, "-c", script, require("ort-webgpu")]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"idle\n"
        started = descendants(psutil.Process(program.pid))
        if ending == "kill":
            program.kill()
    assert len(started) == 1
    assert not survivors(started)
