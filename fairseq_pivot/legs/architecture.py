"""The kinds of leg that are made of fairseq's modules, and so can be trained.

The modules define the model. A kind may also have a fast network, which stands in for them only
where it is sure to compute the same.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from safetensors.torch import save
from torch import Tensor, nn

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.fast import support
from fairseq_pivot.legs.folder_files import LegFiles, ModelFolderReader, ModelFolderWriter
from fairseq_pivot.legs.kind import LegKind, StoredLeg
from fairseq_pivot.legs.protocol import Leg
from fairseq_pivot.legs.user_code import HOW_TO_IMPORT

Flags = Mapping[str, Any]  # fairseq's flags, spelled as in a config: `encoder_embed_dim`
Weights = Mapping[str, Tensor]
# Weights have this entry if the modules that saved them were not ones that their kind recognises.
CUSTOM_MODULES = "custom_modules"


@dataclass(frozen=True, kw_only=True)
class Architecture(LegKind):
    presets: ClassVar[Mapping[str, Flags]] = {}  # each `--arch` name, with its default flags

    plain_forward: bool = False  # never use the fast network

    # Each kind supplies these.

    @abstractmethod
    def build(self, source_symbols: Sequence[str], target_symbols: Sequence[str]) -> Any:
        """A `FairseqEncoderDecoderModel` with new weights."""

    @property
    @abstractmethod
    def flags(self) -> Flags:
        """The sizes and options of this leg."""

    @abstractmethod
    def with_flags(self, **changes: Any) -> "Architecture": ...

    @abstractmethod
    def stock_flags(self, leg: StoredLeg) -> Flags:
        """What fairseq needs to build this leg without the plugin."""

    # These are optional: presets, trained stock models, and a fast network.

    @classmethod
    def from_preset(cls, flags: Flags) -> "Architecture":
        """From the flags of one of `presets`, after the user's changes."""
        raise NotImplementedError

    @classmethod
    def from_stock(cls, flags: Flags) -> "Architecture | None":
        """From the complete flags of a model that fairseq trained, if it is of this kind."""
        return None

    def recognises(self, model: nn.Module) -> bool:
        """Whether these are exactly the modules that the fast network was written for."""
        return False

    def fast_network(self, weights: Weights, precision: str, training: bool) -> Leg | None:
        """None if these weights or flags have anything that the fast network leaves out."""
        return None

    # The rest is the same for every kind.

    def fast_leg(self, weights: Weights, precision: str, *, training: bool) -> Leg | None:
        """The fast network, unless something speaks against it."""
        if self.plain_forward or CUSTOM_MODULES in weights or not support.is_available():
            return None
        return self.fast_network(weights, precision, training)

    def refuse_lost_edits(self, model: nn.Module, weights: Weights, origin: str) -> None:
        """An edit that adds no weights would otherwise go missing unnoticed."""
        if CUSTOM_MODULES in weights and self.recognises(model):
            raise UserError(
                f"{origin} was trained with edited modules, and the code that edits them is not "
                f"loaded: {HOW_TO_IMPORT}"
            )

    def store(self, leg: StoredLeg, folder: ModelFolderWriter) -> LegFiles:
        path = folder.new_path(f"{leg.direction}.safetensors")
        # safetensors refuses tensors that share memory, as tied embeddings do.
        copies = {name: weight.float().contiguous().clone() for name, weight in leg.weights.items()}
        path.write_bytes(save(copies))
        source, target = folder.copy_end(leg.source), folder.copy_end(leg.target)
        return LegFiles(weights=path.name, source=source, target=target)

    def load(self, files: LegFiles, folder: ModelFolderReader) -> StoredLeg:
        source, target = folder.end(files.source), folder.end(files.target)
        return StoredLeg(source, target, folder.tensors(files.weights), self)

    def network(self, leg: StoredLeg, device: torch.device, precision: str) -> Leg:
        weights = {name: weight.to(device) for name, weight in leg.weights.items()}
        if fast_leg := self.fast_leg(weights, precision, training=False):
            return fast_leg

        from fairseq_pivot.legs.plain import PlainLeg

        origin = f"the {leg.direction} leg"
        model = self.build(leg.source.codec().symbols, leg.target.codec().symbols)
        self.refuse_lost_edits(model, weights, origin)
        load_weights(model, without_marks(weights), origin)
        return PlainLeg(model.to(device).eval())


def without_marks(weights: Weights) -> dict[str, Tensor]:
    return {name: weight for name, weight in weights.items() if name != CUSTOM_MODULES}


def load_weights(model: nn.Module, weights: Weights, origin: str) -> None:
    try:
        model.load_state_dict(dict(weights))
    except (KeyError, RuntimeError) as error:
        raise UserError(f"{origin} has other layers or sizes than the model it is for") from error
