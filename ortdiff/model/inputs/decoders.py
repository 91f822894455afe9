"""How a decoder connects to its own next step, and to its encoder."""

import re
from pathlib import Path

from ortdiff.model.companions import encoder_places
from ortdiff.model.graph import Model, Node

# By domain and op: the input that takes the cached keys. That of the values follows it, and outputs 1 and 2 renew them.
_PAST_KEY_SLOTS = {
    ("com.microsoft", "GroupQueryAttention"): 3,
    ("com.microsoft", "MultiHeadAttention"): 6,
    ("", "Attention"): 4,
}


def cache_slots(node: Node) -> tuple[int, ...]:
    """Which inputs of an attention node are its cached keys and values."""
    first = _PAST_KEY_SLOTS.get((node.domain, node.op))
    return () if first is None else (first, first + 1)


def cache_pairs(model: Model) -> dict[str, str]:
    """For each cache input, the output that feeds it at the next step.

    They pair by name, as `past_key_values.0.key` and `present.0.key`, or through the attention node between them. A
    cache input that no output renews, such as the encoder's keys in `decoder_with_past_model.onnx`, is left out.
    """
    inputs, outputs = model.graph.inputs, set(model.graph.outputs)
    own_names = {model.own_names.get(name, name): name for name in outputs}
    presents = {_without("present", own): name for own, name in own_names.items() if "present" in own}
    pairs = {name: presents.get(_without("past", name)) for name in inputs if "past" in name}
    for node in model.graph.nodes:
        for slot, output in zip(cache_slots(node), node.outputs[1:], strict=False):
            if slot < len(node.inputs) and output in outputs:
                pairs[node.inputs[slot]] = output
    return {name: present for name in inputs if (present := pairs.get(name))}


def encoder_beside(model: Model) -> Path | None:
    """The encoder's file, if this is the decoder of such a model as T5 or Whisper."""
    if model.path is None or not any(re.search("encoder|cross", name) for name in model.graph.inputs):
        return None
    return next(filter(Path.is_file, encoder_places(model.path)), None)


def _without(tense: str, name: str) -> str:
    return re.sub(f"{tense}(_key_values?)?", "", name)
