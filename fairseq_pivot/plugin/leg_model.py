"""One translator of any kind, as a fairseq model."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import FairseqEncoderDecoderModel
from torch import Tensor

from fairseq_pivot.errors import UserError
from fairseq_pivot.formats.checkpoint import refuse_newer_weights, refuse_other_symbols, stamps
from fairseq_pivot.legs.architecture import CUSTOM_MODULES, Architecture
from fairseq_pivot.legs.fast.lstm import LstmLeg
from fairseq_pivot.legs.lstm import Lstm
from fairseq_pivot.legs.plain import PlainLeg
from fairseq_pivot.legs.protocol import Leg, submodule_weights
from fairseq_pivot.vocabulary import PAD


class LegModel(FairseqEncoderDecoderModel):
    """The model that an architecture builds, with checks on what is loaded into it."""

    def __init__(
        self,
        architecture: Architecture,
        source_symbols: Sequence[str],
        target_symbols: Sequence[str],
        precision: str,
    ) -> None:
        definition = architecture.build(source_symbols, target_symbols)
        # Instead of holding the definition as a child, share its tables of children, weights and
        # hooks. The weights then keep their stock names, and an edit of either reaches both.
        self.__dict__.update(vars(definition), definition=definition)
        self.architecture, self.precision, self.frozen = architecture, precision, False
        self._source_symbols, self._target_symbols = list(source_symbols), list(target_symbols)
        for name, stamp in stamps(source_symbols, target_symbols).items():
            self.register_buffer(name, stamp)

    def leg(self) -> Leg:
        """The translator at the current weights: the fast network if it may, or the modules."""
        if self.architecture.recognises(self.definition):
            weights = self.state_dict(keep_vars=True)
            if fast := self.architecture.fast_leg(weights, self.precision, training=self.training):
                return fast
        return PlainLeg(self.definition)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor, **options: Any
    ) -> Any:
        """For fairseq's own tasks, whose criteria want all the logits."""
        leg = self.leg() if isinstance(self.architecture, Lstm) else None
        if not isinstance(leg, LstmLeg):
            return self.definition.forward(src_tokens, src_lengths, prev_output_tokens, **options)
        if (prev_output_tokens[:, 0] == PAD).any():
            raise UserError("--left-pad-target does not work with an LSTM decoder: leave it out")
        # The translation task pads sources on the left.
        padding_last = (src_tokens == PAD).byte().argsort(dim=1, stable=True)
        return leg.logits(src_tokens.gather(1, padding_last), prev_output_tokens)

    def freeze(self) -> None:
        self.frozen = True
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> "LegModel":
        self.training = mode and not self.frozen
        self.definition.train(self.training)
        return self

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if not self.architecture.recognises(self.definition):
            state[prefix + CUSTOM_MODULES] = torch.tensor(1)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Refuse weights of a newer format, of another vocabulary, or of other modules."""
        name = prefix.rstrip(".")
        weights = submodule_weights(state, name) if name else state
        origin = f"the {name.replace('_', '-') or 'stored'} model"
        refuse_newer_weights(weights, origin)
        source, target = self._source_symbols, self._target_symbols
        refuse_other_symbols(weights, "encoder", source, origin=origin, language="input")
        refuse_other_symbols(weights, "decoder", target, origin=origin, language="output")
        self.architecture.refuse_lost_edits(self.definition, weights, origin)

        # What has been checked is no longer needed, and a stock checkpoint has none of it.
        state.pop(prefix + CUSTOM_MODULES, None)
        state.update({prefix + key: stamp for key, stamp in stamps(source, target).items()})
        super()._load_from_state_dict(state, prefix, *args)
