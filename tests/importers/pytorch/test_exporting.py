"""`span check` on a module that does not export."""

import re

from tests.support.commands import span_command

NET = """
import numpy as np
import torch


@torch.library.custom_op("modelspan_tests::no_fake", mutates_args=[])
def no_fake(x: torch.Tensor) -> torch.Tensor:
    return x + 1


class Result:
    def __init__(self, y):
        self.y = y


class Gate(torch.nn.Module):
    def forward(self, x):
        if x.sum() > 0:  # blocks
            x = x + 1
        return x


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = torch.nn.Sequential(Gate(), Gate())

    def forward(self, x):  # blocks
        x = self.gates(x)
        top = x.max().item()
        x = x * top
        if top > 100:  # blocks
            x = x / 2
        x = x + float(np.median(x.numpy()))  # blocks
        x = no_fake(x)  # blocks
        kept = x[x > 0]
        for _ in range(len(kept)):  # blocks
            x = x * 2
        return Result(x)


def build():
    return Net().eval(), (torch.ones(3),)
"""


def test_every_line_that_blocks_the_export_is_listed_and_no_other(tmp_path):
    script = tmp_path / "net.py"
    script.write_text(NET)
    expected = [number for number, line in enumerate(NET.split("\n"), 1) if line.endswith("# blocks")]
    output = span_command("check", f"{script}:build", status=1).stdout
    assert sorted(map(int, re.findall(r"^  net.py:(\d+)", output, re.MULTILINE))) == expected
    assert "net.py:18, in module gates.0" in output and "returns a Result" in output
