"""What `prompt=` and `steps=` ask of the models that `compare` is given."""

from collections.abc import Sequence

from span.data.datasets import DataSet
from span.decoding.decoder import Decoder
from span.decoding.opening import Candidate
from span.decoding.prompts import Prompt
from span.errors import UsageError


def decoders_for(candidates: Sequence[Candidate], samples: DataSet, prompt: Prompt, steps: int | None) -> list[Decoder]:
    """One for each model if they are to decode, and else none.

    They also decode unasked where no single call could compare them: a model in several files, or a live model beside
    a file that takes its cache as inputs.
    """
    if prompt is None and steps is None and not _must_decode(candidates, samples):
        return []
    found = [candidate.decoder() for candidate in candidates]
    decoders = [decoder for decoder in found if decoder is not None]
    if len(decoders) == len(found):
        return decoders if steps is not None or any(decoder.feeding.keeps_cache for decoder in decoders) else []
    if decoders and steps is not None:
        which = "first" if found[0] is None else "second"
        raise UsageError(
            f"the {which} model does not take token ids and give logits, so it cannot decode as the other does"
        )
    return []


def _must_decode(candidates: Sequence[Candidate], samples: DataSet) -> bool:
    if any(candidate.has_parts for candidate in candidates):
        return True
    graphs = [candidate for candidate in candidates if len(candidates) > 1 and candidate.live is None]
    if len(graphs) != 1 or any(candidate.has_examples for candidate in candidates):
        return False
    ports = graphs[0].ports
    return ports is not None and bool(ports.caches) and samples.first.named.keys().isdisjoint(ports.caches)
