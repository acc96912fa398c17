"""A trained `pivot_transformer_small` as a `pivot_transformer` that computes the same function.

Every unit is there four times, and the added layers add zero. An engine then has the arithmetic of
a base-sized model, and yet ends its sentences and narrows its beam as a trained one does.
"""

import math
import re

import torch
from fairseq.modules import SinusoidalPositionalEmbedding
from torch import Tensor

from fairseq_pivot.legs.kind import StoredLeg
from fairseq_pivot.legs.transformer import Transformer
from fairseq_pivot.vocabulary import PAD

SMALL_WIDTH, SMALL_DEPTH = 128, 3


def at_base_size(leg: StoredLeg) -> StoredLeg:
    # Sinusoids of the new width would be other vectors, so the old ones become weights.
    learned_positions = {"encoder_learned_pos": True, "decoder_learned_pos": True}
    kind = Transformer.from_preset(
        {**Transformer.presets["pivot_transformer"], **learned_positions}
    )
    weights = kind.build(leg.source.codec().symbols, leg.target.codec().symbols).state_dict()
    for name, weight in weights.items():
        if name.endswith("embed_positions.weight"):
            table = SinusoidalPositionalEmbedding.get_embedding(len(weight), SMALL_WIDTH, PAD)
            weights[name] = _repeated(table, 1)
        elif name.endswith((".weight", ".bias")):
            weights[name] = _grown(name, leg)
    return leg._replace(kind=kind, weights=weights)


def _grown(name: str, leg: StoredLeg) -> Tensor:
    small_name = re.sub(r"(?<=layers\.)\d+", lambda layer: str(int(layer[0]) % SMALL_DEPTH), name)
    small = leg.weights[small_name]
    if re.search("embed_tokens|output_projection", name):
        return _repeated(small, 1) / 2  # fairseq scales embeddings by the root of their width
    grown = _repeated(small, 0)
    if small.dim() == 2:
        grown = _repeated(grown, 1) / 4
    if "q_proj" in name:
        return grown / math.sqrt(2)  # each head is twice as wide
    if name.startswith("decoder.layer_norm"):
        return grown / 2  # the output layer shares the embeddings
    if small_name != name and re.search("out_proj|fc2", name):
        return torch.zeros_like(grown)
    return grown


def _repeated(weight: Tensor, dimension: int) -> Tensor:
    """Each unit twice within its head, and each head twice."""
    return torch.cat([weight.repeat_interleave(2, dimension)] * 2, dimension)
