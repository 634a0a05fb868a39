"""Measuring a statement in fresh processes."""

import json
import os
import statistics
import subprocess
import sys
from typing import NamedTuple

RUNS = 5

# Writing 5 to clear_refs resets Linux's record of the peak resident size.
_SCRIPT = """
import json, re, sys, time
def _kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
{setup}
open("/proc/self/clear_refs", "w").write("5")
_before, _started = _kilobytes("VmRSS"), time.perf_counter()
{statement}
_seconds = time.perf_counter() - _started
print(json.dumps([_seconds, (_kilobytes("VmHWM") - _before) / 1e3, _kilobytes("VmHWM") / 1e3]))
"""


class Cost(NamedTuple):
    seconds: float
    added_megabytes: float
    peak_megabytes: float


def measure(*jobs, runs=RUNS):
    """The median cost of each `(setup, statement)`. The jobs take turns, so that drift touches them alike."""
    samples = [[_once(*job) for job in jobs] for _ in range(runs)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*samples, strict=True)]


def _once(setup, statement):
    script = _SCRIPT.format(setup=setup, statement=statement)
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{statement} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def row(work, ours, peer, peer_name, unit="s"):
    """One line of a Markdown table."""
    print(f"| {work} | {ours:.3g} {unit} | {peer_name}: {peer:.3g} {unit} | {ours / peer:.2f} |", flush=True)
