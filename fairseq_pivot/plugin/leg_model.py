"""What every translator has as a fairseq model, and the one that holds any of fairseq's own."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor, nn

from fairseq_pivot.formats.checkpoint import check_leg
from fairseq_pivot.legs import plain
from fairseq_pivot.legs.adapter import leg_for
from fairseq_pivot.legs.protocol import Leg, submodule_weights
from fairseq_pivot.plugin.architectures import completed
from fairseq_pivot.vocabulary import fingerprint


class LegModel(FairseqEncoderDecoderModel):
    """fairseq's modules hold the weights, and `leg` computes with them."""

    format: int  # the first version of the checkpoint format that has this kind of model

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, settings: Mapping[str, Any], precision: str
    ) -> None:
        super().__init__(encoder, decoder)
        self.settings, self.precision, self.frozen = settings, precision, False
        fingerprints = [
            fingerprint(part.dictionary.symbols) for part in (self.encoder, self.decoder)
        ]
        self.register_buffer("format_version", torch.tensor(self.format))
        self.register_buffer("dictionaries", torch.tensor(fingerprints))

    def leg(self) -> Leg:
        weights, otherwise = self.state_dict(keep_vars=True), partial(plain.StockLeg, self)
        return leg_for(self.settings, weights, self.precision, otherwise, self.training)

    def freeze(self) -> None:
        self.frozen = True
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> "LegModel":
        return super().train(mode and not self.frozen)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Refuse weights of another format or vocabulary. Stock checkpoints record neither."""
        name = prefix.rstrip(".")
        check_leg(
            submodule_weights(state, name) if name else state,
            f"the {name.replace('_', '-') or 'stored'} model",
            ("input", self.encoder.dictionary.symbols),
            ("output", self.decoder.dictionary.symbols),
        )
        state.update({prefix + name: own for name, own in self.named_buffers(recurse=False)})
        super()._load_from_state_dict(state, prefix, *args)


class StockModel(LegModel):
    format = 2

    def __init__(
        self, settings: Mapping[str, Any], source: Dictionary, target: Dictionary, precision: str
    ) -> None:
        arguments = Namespace(**settings)
        model = plain.build(arguments, source.symbols, target.symbols)
        super().__init__(model.encoder, model.decoder, completed(vars(arguments)), precision)
