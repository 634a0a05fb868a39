import os
import signal
import subprocess
import sys
import time

import span
from span import ops

SPAN = [sys.executable, "-m", "span"]
# A command whose work is a native loop that never returns to Python, as a runtime's may be.
STUCK = """
import ctypes, span
from span.cli.main import main

def load(*arguments, **options):
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    print("running", flush=True)
    libc.pthread_mutex_lock(mutex)

span.load = load
main(["show", "model"])
"""


def test_a_closed_pipe_keeps_the_status_of_a_finding(tmp_path):
    span.save(span.Module.from_expr(ops.log(span.var("x"))), tmp_path / "m.span")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*SPAN, "numerics", tmp_path / "m.span", "--input", "x=-1"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_ctrl_c_stops_native_code():
    def listen_for_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [sys.executable, "-c", STUCK], stdout=subprocess.PIPE, preexec_fn=listen_for_ctrl_c
    ) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()


def test_an_unexpected_error_is_not_taken_for_a_finding():
    script = "import span, span.cli.main; span.load = lambda *_, **__: 1 / 0; span.cli.main.main(['show', 'model'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("error: ZeroDivisionError")
