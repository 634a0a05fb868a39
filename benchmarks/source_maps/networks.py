"""The networks of each split. The method was tuned on those of `tune` alone."""

from benchmarks.precision_faults import architectures
from benchmarks.source_maps.keras_networks import NETWORKS as SUBCLASSED

_SMALL = ("mobilenet", "resnet", "unet", "upscaler", "detector", "vit", "bert", "llama", "recurrent", "wavenet")
_TUNED_TORCH = ["bert", "gpt2", "vit", "resnet", "unet", "llama", "t5", "whisper", "convnext", "regnet"]
_TUNED_KERAS = ["separable", "autoencoder", "mixer", "tagger", "towers", "keywords", "conformer", "squeeze-excite"]

TORCH = {
    "tune": [*(f"small-{name}" for name in _SMALL), *_TUNED_TORCH],
    # More than ten, as each converter fails on a few.
    "test": [
        *("opt", "phi", "gpt-neox", "albert", "distilbert", "bart", "wav2vec2"),
        *("swin", "segformer", "poolformer", "mobilenet", "densenet", "wavenet"),
    ],
}
KERAS = {
    "tune": ["text-encoder", "inception", *_TUNED_KERAS],
    "test": [
        *("latent-reader", "xception", "patch-transformer", "feature-pyramid"),
        *(name for name in SUBCLASSED if name not in _TUNED_KERAS),
    ],
}


def _small(name):
    from tests.support.networks import NETWORKS

    return NETWORKS.get(name.removeprefix("small-")) if name.startswith("small-") else None


def samples(name, count):
    """The arguments of as many calls."""
    if name in SUBCLASSED:
        return [[architectures.seeded(name, seed).standard_normal(SUBCLASSED[name][1], "f4")] for seed in range(count)]
    if small := _small(name):
        return [list(small.sample(seed).values()) for seed in range(count)]
    return architectures.samples(name, "calibration", count)


def torch_model(name):
    """The module, and the arguments of one call."""
    import torch

    model = small.build() if (small := _small(name)) else architectures.torch_model(name)
    return model, tuple(map(torch.from_numpy, samples(name, 1)[0]))


def keras_model(name):
    if name not in SUBCLASSED:
        return architectures.keras_model(name)
    import keras

    keras.utils.set_random_seed(0)
    model = SUBCLASSED[name][0]()
    model(*samples(name, 1)[0])
    return model
