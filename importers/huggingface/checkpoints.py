"""A checkpoint of `transformers`, as a live model."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from importers.common.stacks import warn_caller
from importers.huggingface.examples import example_inputs
from importers.huggingface.folders import NEEDS_TRUST, Folder
from importers.huggingface.layout import SAFE_WEIGHTS, holds, member
from span.boundary.named import Hints
from span.errors import InvalidModelError, counted
from span.support.extras import require
from span.support.quoting import printable

_MOST_LISTED = 3


class Checkpoint(Folder):
    """Its weights are widened to float32, which is exact, so that the reference rounds as little as it can.

    Its attention is the plain one, in which the scores, the mask and the softmax have lines of their own.
    """

    makes_up_examples = True

    def __init__(self, name: Path, folder: Path, *, trust: bool) -> None:
        super().__init__(name, folder, trust=trust)
        self.options = {"capture": "eager"}

    @cached_property
    def model(self) -> Any:
        if not self._trust and (reason := next(self._reasons_for_trust(), None)):
            raise InvalidModelError(f"opening {self.title} may run Python from it, because {reason}. {NEEDS_TRUST}")
        torch = require("torch", f"Reading {self.title}")
        with self._loading("model") as transformers:
            config = self._from_folder(transformers.AutoConfig)
            safe = {} if self._trust else {"use_safetensors": True}
            plain = {"dtype": torch.float32, "attn_implementation": "eager"}
            class_ = self._class(transformers, config)
            model, found = self._from_folder(class_, output_loading_info=True, **plain, **safe)
        if missing := sorted(found["missing_keys"]):
            listed = printable(", ".join(missing[:_MOST_LISTED]))
            warn_caller(f"{self.title} has no values for {counted(len(missing), 'weight')}, which are random: {listed}")
        return model.eval()

    def examples(self, hints: Hints | None = None) -> Any:
        return example_inputs(self.model, hints or Hints(), self.title)

    def _class(self, transformers: Any, config: Any) -> Any:
        """The class that the checkpoint was saved from, which has its head."""
        name = next(iter(config.architectures or ()), "")
        own_code = getattr(config, "auto_map", None) or {}
        if self._trust and (autos := [auto for auto, path in own_code.items() if str(path).endswith(f".{name}")]):
            return getattr(transformers, autos[0])
        class_ = getattr(transformers, name, None)
        if isinstance(class_, type) and issubclass(class_, transformers.PreTrainedModel):
            return class_
        if own_code and not self._trust:
            raise InvalidModelError(f"the model of {self.title} is Python of its own. {NEEDS_TRUST}")
        if name:
            warn_caller(f"transformers has no class {printable(name)}, so {self.title} is opened without its head")
        return transformers.AutoModel

    def _reasons_for_trust(self) -> Iterator[str]:
        config = self.settings("config")
        if not holds(self.folder, *SAFE_WEIGHTS):
            yield "its weights are a pickle"
        if holds(self.folder, "adapter_config.json"):
            yield "it has an adapter, which names another model"
        if config.get("transformers_weights", SAFE_WEIGHTS[0]) not in SAFE_WEIGHTS:
            yield "its configuration chooses the file of its weights"
        shards = self.settings("model.safetensors.index").get("weight_map")
        for shard in shards.values() if isinstance(shards, dict) else ():
            if member(self.folder, shard, SAFE_WEIGHTS[1]).suffix != ".safetensors":
                yield "some of its weights are a pickle"
        if _names_a_kernel(config):
            yield "its configuration names a kernel from the hub"


def _names_a_kernel(config: dict[str, Any]) -> bool:
    """An implementation of attention or of experts may be a repository, as in `org/name`."""
    return any(
        "/" in str(value) if "_implementation" in key else isinstance(value, dict) and _names_a_kernel(value)
        for key, value in config.items()
    )
