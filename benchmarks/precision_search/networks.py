"""Five pretrained models as ONNX files, with real inputs that are short enough for two cores.

The pictures are crops of the photographs that scikit-image ships, the texts are sentences that were drawn once from
this project's manual, and the sounds are those sentences as espeak-ng speaks them.
"""

import importlib.util
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import models

FOLDER = models.FOLDER / "precision_search"
# There are three sets of samples: one is given to each search, one judges the answers, and one calibrates.
_SETS, _SET_SIZE = 3, 16
_PHOTOGRAPHS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "ihc.png")
_FRAMES = 128

cached = partial(models.cached, folder=FOLDER)


def _pictures(side, repository):
    from PIL import Image

    folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
    random = np.random.default_rng(0)
    for number in range(_SETS * _SET_SIZE):
        picture = Image.open(folder / _PHOTOGRAPHS[number % len(_PHOTOGRAPHS)]).convert("RGB")
        size = int(min(picture.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(0, length - size + 1)) for length in picture.size)
        pixels = np.asarray(picture.resize((side, side), box=(left, top, left + size, top + size))) / 255
        yield ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1).astype("float32")


def _sentences():
    return Path(__file__).with_name("sentences.txt").read_text().splitlines()


def _tokens(length, repository):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    return [np.array(tokenizer(sentence)["input_ids"][:length]) for sentence in _sentences()]


def _sounds():
    import scipy.io.wavfile
    import scipy.signal

    with tempfile.TemporaryDirectory() as folder:
        for sentence in _sentences():
            subprocess.run(["espeak-ng", "-w", f"{folder}/speech.wav", sentence], check=True)
            rate, sound = scipy.io.wavfile.read(f"{folder}/speech.wav")
            yield scipy.signal.resample_poly(sound / 32768, 16000, rate)[: 160 * _FRAMES]


def _waves(repository):
    return [((sound[:8000] - sound.mean()) / sound.std()).astype("float32") for sound in _sounds()]


def _spectrograms(repository):
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(repository)
    for sound in _sounds():
        yield extractor(sound, sampling_rate=16000, max_length=len(sound), return_tensors="np").input_features[0]


def _loaded(kind, repository):
    import torch
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")


def _whisper_encoder(repository):
    """It takes 30 seconds of sound, and so is cut down to its first positions."""
    import torch

    encoder = _loaded("WhisperModel", repository).encoder
    encoder.config.max_source_positions = _FRAMES // 2
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[: _FRAMES // 2].clone())
    return encoder


def _language_model(repository):
    model = _loaded("AutoModelForCausalLM", repository)
    model.config.use_cache = False
    return model


class Network(NamedTuple):
    repository: str
    model: Callable
    inputs: Callable


NETWORKS = {
    "resnet": Network("microsoft/resnet-50", partial(_loaded, "ResNetForImageClassification"), partial(_pictures, 96)),
    "dinov2": Network("facebook/dinov2-small", partial(_loaded, "AutoModel"), partial(_pictures, 70)),
    "minilm": Network("sentence-transformers/all-MiniLM-L6-v2", partial(_loaded, "AutoModel"), partial(_tokens, 20)),
    "distilgpt2": Network("distilbert/distilgpt2", _language_model, partial(_tokens, 12)),
    "whisper": Network("openai/whisper-tiny", _whisper_encoder, _spectrograms),
}
# Only `pretrained_twins` uses these.
FURTHER = {
    "distilbert": Network("distilbert/distilbert-base-uncased", partial(_loaded, "AutoModel"), partial(_tokens, 16)),
    "t5": Network("google-t5/t5-small", partial(_loaded, "T5EncoderModel"), partial(_tokens, 16)),
    "wav2vec2": Network("facebook/wav2vec2-base-960h", partial(_loaded, "AutoModelForCTC"), _waves),
}


@cached(".npy")
def inputs(path, name):
    network = (NETWORKS | FURTHER)[name]
    np.save(path, np.stack(list(network.inputs(network.repository)))[:, None])


def _sets(name):
    return [[{"x": sample} for sample in part] for part in np.split(np.load(inputs(name)), _SETS)]


def samples(name):
    """Those that are given, and the others."""
    return _sets(name)[:2]


def calibration(name):
    """A quantiser's ranges fit the samples that it has seen, so a search that was given those would be flattered."""
    return _sets(name)[2]


def torch_model(name):
    """The module, and the arguments of one call."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return self.model(x, return_dict=False)[0]

    network = (NETWORKS | FURTHER)[name]
    model = FirstOutput(network.model(network.repository)).eval().requires_grad_(False)
    return model, (torch.from_numpy(samples(name)[0][0]["x"]),)


@cached(".onnx")
def floats(path, name):
    import onnx
    import torch

    options = {"input_names": ["x"], "output_names": ["y"], "opset_version": 18, "verbose": False}
    onnx.save(torch.onnx.export(*torch_model(name), **options).model_proto, path)
