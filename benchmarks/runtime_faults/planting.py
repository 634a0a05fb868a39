"""A real runtime, wrapped so that it has one fault."""

import itertools
from collections import defaultdict

import numpy as np

from benchmarks.runtime_faults.files import Spoiling, opened

KINDS = ("gain", "offset", "clip", "edge", "nan", "refusal")
# A fault that moves no output by this share of its largest value is not one that a user would come with.
VISIBLE = 0.02


class PlantedError(RuntimeError):
    pass


class FaultyRuntime:
    """It goes wrong on a file that holds the whole `chain` of nodes, with none of their inner results as an output."""

    def __init__(self, chain, kind, value):
        self.chain, self.kind = chain, kind
        self.runs = 0
        self._spoiling = _spoiling(chain[-1].outputs[0], kind, value)

    def is_active(self, file):
        made, results = {name for node in file.nodes for name in node.outputs}, [x.outputs[0] for x in self.chain]
        return made.issuperset(results) and set(results[:-1]).isdisjoint(file.outputs)

    def __call__(self, path, inputs):
        self.runs += 1
        file = opened(path)
        if not self.is_active(file):
            return file.run(inputs)
        if self.kind == "refusal":
            raise PlantedError("no kernel was found for this configuration")
        return file.run(inputs, self._spoiling)

    def shows(self, path, inputs, share=VISIBLE):
        """Whether the file fails, against the runtime without the fault."""
        try:
            spoilt, sound = self(path, inputs), opened(path).run(inputs)
        except PlantedError:
            return True
        floats = [(spoilt[name], value) for name, value in sound.items() if value.dtype.kind == "f" and value.size]
        return any(not np.abs(actual - value).max() <= share * np.abs(value).max() for actual, value in floats)


def _spoiling(tensor, kind, value):
    last = np.arange(value.shape[-1]) == value.shape[-1] - 1
    op, operand = {
        "gain": ("Mul", 1.1),
        "offset": ("Add", 0.2 * np.sqrt(np.mean(value**2))),
        "clip": ("Min", np.quantile(value, 0.95)),
        "edge": ("Mul", ~last),
        "nan": ("Add", np.where(last, np.nan, 0)),
        "refusal": ("Mul", 1),
    }[kind]
    return Spoiling(tensor, op, np.asarray(operand, np.float32))


def inner_values(path, inputs):
    file = opened(path)
    return {**inputs, **file.run(inputs, exposed=[name for node in file.nodes for name in node.outputs if name])}


def planted(path, inputs, values, seed):
    """Faults that show in the outputs, without end: in one node, in two that are fused, in one, in three, and so on."""
    generator, chains = np.random.default_rng(seed), _chains(opened(path), inputs, values)
    for length in itertools.cycle([1, 2, 1, 3]):
        while True:
            chain = chains[length][generator.integers(len(chains[length]))]
            runtime = FaultyRuntime(chain, str(generator.choice(KINDS)), values[chain[-1].outputs[0]])
            if runtime.shows(path, inputs):
                runtime.runs = 0
                yield runtime
                break


def _chains(file, inputs, values):
    """By length: rows of nodes on float tensors that vary, in which each result but the last has only one reader."""
    readers, varying, plain = defaultdict(list), set(inputs), []
    for node in file.nodes:
        for name in node.inputs:
            readers[name].append(node)
        if not varying.isdisjoint(node.inputs) and values[node.outputs[0]].dtype == np.float32:
            varying.update(node.outputs)
            plain += [node] if values[node.outputs[0]].ndim else []
    chains = {1: [[node] for node in plain]}
    for length in (2, 3):
        ends = ((chain, chain[-1].outputs[0]) for chain in chains[length - 1])
        chains[length] = [
            [*chain, *readers[name]]
            for chain, name in ends
            if len(readers[name]) == 1 and readers[name][0] in plain and name not in file.outputs
        ]
    return chains
