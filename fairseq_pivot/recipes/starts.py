"""What a recipe may do with the user's trained models: train them further, or only use them."""

from collections.abc import Sequence
from typing import NamedTuple

from fairseq_pivot.errors import UserError
from fairseq_pivot.legs.architecture import Architecture
from fairseq_pivot.plugin.architectures import of_halves
from fairseq_pivot.plugin.train_flags import Flags
from fairseq_pivot.recipes.given import GivenModels
from fairseq_pivot.recipes.settings import HALF_START_FLAGS, LEG_START_FLAGS
from fairseq_pivot.recipes.texts import Texts
from fairseq_pivot.triangle import Direction

# A model with more weights has probably seen far more text than this project has, and at the
# usual rate it would forget that.
SMALL_MODEL_WEIGHTS = 10_000_000


class LegStages(NamedTuple):
    """The stage that each leg of a cascade comes from."""

    source_pivot: str
    pivot_target: str


class Starts:
    def __init__(self, given: GivenModels, texts: Texts, user_flags: Flags) -> None:
        self._given, self._texts, self._user_flags = given.translators, texts, user_flags
        self.earlier = given.earlier
        self._languages = texts.manifest.languages
        self.legs = self._languages.source_pivot, self._languages.pivot_target
        self.can_train_legs_together = all(
            texts.real(leg).pairs and not self.is_published(leg) for leg in self.legs
        )
        if self.can_train_legs_together and not self.given_legs():
            self._refuse_lone_large_leg()

    def given(self, direction: Direction) -> str | None:
        """The path of the user's model for this direction, which stands as a stage's name does."""
        return self._given[direction].path if direction in self._given else None

    def given_legs(self) -> LegStages | None:
        first, second = map(self.given, self.legs)
        return LegStages(first, second) if first and second else None

    def is_published(self, direction: Direction) -> bool:
        return direction in self._given and self._given[direction].architecture is None

    def is_frozen(self, direction: Direction) -> bool:
        return self._user_flags.get("freeze_leg") == self._flag_value(direction)

    def can_train(self, leg: Direction) -> bool:
        """Synthetic pairs alone can train a new leg, but would spoil a finished one."""
        text = self._texts.real(leg) if self.given(leg) else self._texts.pairs(leg)
        return text.pairs > 0 and not self.is_published(leg) and not self.is_frozen(leg)

    def descends_from_large_model(self, directions: Sequence[Direction]) -> bool:
        """Whether a stage that trains these further must take care not to undo the user's model."""
        if len(directions) == 1 and (directions[0] in self.legs or self.given(directions[0])):
            return self._is_large(directions[0])
        return bool(self.given_legs()) and any(map(self._is_large, self.legs))

    def may_cut_subwords(self) -> bool:
        """A large model, or one of unknown size, has no time to learn other cuts of its words."""
        flags = self.flags_for_the_stages()
        if any(flag in flags for flag in ("finetune_from_model", *HALF_START_FLAGS)):
            return False
        ends = [end for given in self._given.values() for end in given.vocabularies or ()]
        has_subwords = self._texts.manifest.subwords and all(end.subwords for end in ends)
        return has_subwords and not any(map(self._is_large, self._given))

    def legs_share_pivot_vocabulary(self) -> bool:
        first, second = (self._given.get(leg) for leg in self.legs)
        if first and first.vocabularies and second and second.vocabularies:
            return first.vocabularies[1].is_like(second.vocabularies[0])
        return not self._texts.manifest.has_own_dictionaries(self._languages.pivot_target)

    def halves_that_fit(self, new: Architecture) -> tuple[bool, bool]:
        """Both, if they fit each other. Otherwise each that has the shape of a `new` model."""
        first, second = (
            self._given[leg].architecture if leg in self._given else new for leg in self.legs
        )
        if first and second and of_halves(encoder=first, decoder=second):
            return True, True
        return _has_shape(first, new), _has_shape(second, new)

    def flags_for_the_stages(self) -> Flags:
        """The user's flags, without those that only the recipe can act on."""
        read_here: list[str] = ["finetune_from_model"] if self.earlier else []
        if not self.can_train_legs_together:
            read_here += [*LEG_START_FLAGS, "freeze_leg"]
        return {name: value for name, value in self._user_flags.items() if name not in read_here}

    def _is_large(self, direction: Direction) -> bool:
        return direction in self._given and self._given[direction].weights > SMALL_MODEL_WEIGHTS

    def _flag_value(self, leg: Direction) -> str:
        return self._languages.corpus_flag(leg).removeprefix("--")

    def _refuse_lone_large_leg(self) -> None:
        """It would share one rate with the new leg beside it, and forget what it knows."""
        for leg in filter(self._is_large, self.legs):
            if self.can_train(leg) and "lr" not in self._user_flags and not self.earlier:
                raise UserError(
                    f"the rate that the new leg needs would undo the training of {self.given(leg)}"
                    f": add --freeze-leg {self._flag_value(leg)}, or choose an --lr"
                )


def _has_shape(architecture: Architecture | None, other: Architecture) -> bool:
    if architecture is None:
        return False
    return architecture.with_flags(dropout=0) == other.with_flags(dropout=0)
