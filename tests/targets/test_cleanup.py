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


STUCK = """
import sys, threading, onnxruntime
from ortdiff import cli
from ortdiff.cli import compare
from tests.runtimes import endless_loop
from ortdiff.model.export import to_onnx

def spin():
    piece, feeds = endless_loop()
    session = onnxruntime.InferenceSession(to_onnx(piece, feeds).SerializeToString())
    print("running", flush=True)
    session.run(None, feeds)

def wait():
    threading.Thread(target=spin).start()
    threading.Event().wait()

compare.command.invoke = lambda context, work=globals()[sys.argv[1]]: work()
cli.main()
"""


@pytest.mark.parametrize(
    ("work", "number"), [("spin", signal.SIGINT), ("wait", signal.SIGINT), ("spin", signal.SIGTERM)]
)
def test_a_signal_ends_a_command_whose_native_call_never_returns(work, number, pytestconfig):
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, work],
        cwd=pytestconfig.rootpath,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as program:
        try:
            assert program.stdout.readline() == b"running\n"
            time.sleep(0.1)
            program.send_signal(number)
            assert program.communicate(timeout=60)[1] == b"ortdiff: interrupted\n"
        finally:
            program.kill()
    assert program.returncode == 128 + number
