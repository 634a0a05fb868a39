"""Drawing faults, and deciding with the file's own runtime whether each one counts. Nothing here uses Modelspan."""

import itertools
import json
import multiprocessing
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as onnxruntime_errors

from benchmarks.precision_faults import twins
from benchmarks.precision_faults.architectures import ARCHITECTURES, samples, seeded
from benchmarks.precision_faults.onnx_file import OnnxFile
from benchmarks.precision_faults.tflite_file import TfliteFile

FAULTS, ON_TRANSFORMERS = 40, 26
KINDS = ("op", "weight", "attribute", "axis", "operands", "weight", "op")
QUANTISED_KINDS = ("scale", "op", "zero-point", "weight", "scale", "attribute", "quantisation-axis", "axis", "scale")
QUANTISED_KINDS += ("weight", "operands")
DRAWS_OF_A_KIND = 12

EFFECT_SAMPLES, STANDARD_ERRORS = 64, 4
ROUNDOFF = {"float16": 2**-11, "bfloat16": 2**-8}
LEAST_CHANGE, LEAST_CHANGE_ON_INTEGERS = 1e-4, 0.02

_REFUSALS = (RuntimeError, ValueError, *(x for x in vars(onnxruntime_errors).values() if isinstance(x, type)))
_REFUSALS = tuple(kind for kind in _REFUSALS if issubclass(kind, Exception))


class Case(NamedTuple):
    """A pair of files, with paths relative to the cache. A sound pair has no `accepted` nodes."""

    id: str
    architecture: str
    tool: str
    source: str
    twin: str
    twin_first: bool
    stripped: bool
    fault: str = ""
    accepted: tuple = ()


def open_file(path):
    return (OnnxFile if path.suffix == ".onnx" else TfliteFile)(path.read_bytes())


def _rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


@cache
def _sound(name, tool):
    file = open_file(twins.files(name, tool)[1])
    return file, file.outputs(samples(name, "effect", EFFECT_SAMPLES))


def _changes_result(sound, faulty, tensor, sample, precision):
    (old, old_step), (new, new_step) = sound.inner(tensor, sample), faulty.inner(tensor, sample)
    if old.shape != new.shape:
        return True
    old, new = old.astype(np.float64), new.astype(np.float64)
    # An attention mask's huge values would drown every other change.
    plain = (old > -twins.MASKED) | (old.max() <= -twins.MASKED)
    share = LEAST_CHANGE_ON_INTEGERS if sound.reads_integers(tensor) else 4 * ROUNDOFF.get(precision, 0)
    rounding = max(old_step, new_step) or max(share, LEAST_CHANGE) * _rms(old[plain])
    return not _rms((new - old)[plain | (np.abs(new) < twins.MASKED)]) <= rounding


def _changes_outputs(old, new, expected, precision):
    if not np.isfinite(new).all():
        return True
    if not precision.startswith("int8"):
        return _rms(new - old) > ROUNDOFF.get(precision, LEAST_CHANGE) * _rms(old)
    growth = np.array([_rms(n - e) ** 2 - _rms(o - e) ** 2 for n, o, e in zip(new, old, expected, strict=True)])
    return growth.mean() > STANDARD_ERRORS * growth.std() / np.sqrt(len(growth))


def _draw(case, kind, attempt):
    """Writes the faulty file and completes the case, if this draw gives a fault that counts."""
    name, precision = case.architecture, twins.TOOLS[case.tool].precision
    sound, old = _sound(name, case.tool)
    faulty = open_file(twins.files(name, case.tool)[1])
    if not (fault := faulty.plant(kind, seeded(case.id, kind, attempt))):
        return None
    planted, description = fault
    [sample] = samples(name, "compared", 1)
    try:
        if not any(_changes_result(sound, faulty, x, sample, precision) for x in sound.results_of(planted)):
            return None
        new = faulty.outputs(samples(name, "effect", EFFECT_SAMPLES))
    except _REFUSALS:
        return None
    expected = twins.framework_outputs(name, "effect", EFFECT_SAMPLES)
    if new.shape != old.shape or not _changes_outputs(old, new, expected, precision):
        return None
    (twins.FOLDER / case.twin).write_bytes(faulty.serialize(case.stripped))
    names = faulty.names()
    accepted = [names[index] for index in sound.flow.accepted(planted)]
    return case._replace(fault=f"{kind} in {names[planted[0]]} ({description})", accepted=accepted)


def _quiet_draw(*arguments):
    with np.errstate(all="ignore"):
        return _draw(*arguments)


class _Worker:
    """Draws in another process, because LiteRT aborts on some invalid files."""

    pool = None

    def draw(self, *arguments):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pool.submit(_quiet_draw, *arguments).result()
        except BrokenProcessPool:
            self.pool = None
            return None


_WORKER = _Worker()


def _case(identifier, name, tool, twin_first, stripped):
    source, twin = twins.files(name, tool)
    twins.framework_outputs(name, "effect", EFFECT_SAMPLES)
    paths = f"models/{source.name}", f"cases/{identifier}{twin.suffix}"
    return Case(identifier, name, tool, *paths, twin_first, stripped)


def _sound_cases(split, precision):
    """Each twin as its tool wrote it, and stripped in the other order."""
    for number, (name, tool) in enumerate(twins.pairs(split, precision)):
        for stripped in (False, True):
            identifier = f"{split}-{precision}-sound{2 * number + stripped}"
            case = _case(identifier, name, tool, stripped != number % 2, stripped)
            twin = twins.files(name, tool)[1]
            (twins.FOLDER / case.twin).write_bytes(open_file(twin).serialize(True) if stripped else twin.read_bytes())
            yield case


def _faulty_cases(split, precision):
    kinds = KINDS if "float" in precision else QUANTISED_KINDS
    pairs = twins.pairs(split, precision)
    turns = {t: itertools.cycle([p for p in pairs if ARCHITECTURES[p[0]].transformer == t]) for t in (False, True)}
    # Shuffled, so that stripping and order go with no model and no kind.
    variants = seeded(split, precision).permutation(FAULTS).tolist()
    for number, variant in enumerate(variants):
        name, tool = next(turns[number < ON_TRANSFORMERS])
        case = _case(f"{split}-{precision}-{number}", name, tool, variant % 4 >= 2, variant % 2 == 1)
        attempts = (_WORKER.draw(case, kinds[(number + n // DRAWS_OF_A_KIND) % len(kinds)], n) for n in range(500))
        yield next(filter(None, attempts))


def cases(split, precision):
    """The sound pairs and then the faulty ones, made on first use."""
    listing = twins.FOLDER / "cases" / f"{split}-{precision}.json"
    if not listing.exists():
        listing.parent.mkdir(parents=True, exist_ok=True)
        made = [*_sound_cases(split, precision), *_faulty_cases(split, precision)]
        listing.write_text(json.dumps([case._asdict() for case in made], indent=1))
    return [Case(**fields) for fields in json.loads(listing.read_text())]


def inputs_files(name):
    """The first sample that `compare` is given, with a file for each input."""
    [sample] = samples(name, "compared", 1)
    paths = [twins.FOLDER / "cases" / f"{name}-input{number}.npy" for number in range(len(sample))]
    for path, array in zip(paths, sample, strict=True):
        np.save(path, array)
    return paths
