"""Loading fairseq's dictionaries, and noticing text that was not cut for them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary

from fairseq_pivot.errors import UserError
from fairseq_pivot.text.codec import JOIN, SPACE, subword_tool
from fairseq_pivot.vocabulary import EOS, UNK

_MOST_UNKNOWN = 0.5  # of a text's tokens; beyond this it cannot be meant for the dictionary
_ENOUGH_TOKENS = 50  # in fewer, a name or two in another script can be over half


def load_dictionary(path: Path) -> Dictionary:
    if not path.is_file():
        raise UserError(f"{path} does not exist: check the folder and the language flags")
    try:
        return Dictionary.load(str(path))
    except Exception as error:  # for a wrong encoding, fairseq raises the base class
        if b"<unk>" in path.read_bytes()[:100].split():  # which a dictionary leaves implicit
            raise UserError(
                f"{path} is SentencePiece's .vocab file, not a fairseq dictionary: use the "
                "dictionary that fairseq-preprocess writes for the pieces"
            ) from error
        raise UserError(f"{path} is not a fairseq dictionary: {error}") from error


def has_subwords(dictionary: Dictionary) -> bool:
    return subword_tool(dictionary.symbols) is not None


def refuse_foreign_text(tokens: np.ndarray, dictionary: Dictionary, origin: str) -> None:
    """fairseq-preprocess turns text that the dictionary was not made for into `<unk>`."""
    words = tokens[tokens != EOS]
    unknown_share = float(np.mean(words == UNK)) if len(words) else 0
    # Many raw words happen to be pieces too, but none has SentencePiece's mark of a word's start.
    is_uncut = (
        unknown_share > 0
        and subword_tool(dictionary.symbols) == "sentencepiece"
        and not any(dictionary[token].startswith(SPACE) for token in np.unique(words).tolist())
    )
    if unknown_share <= _MOST_UNKNOWN and not is_uncut:
        return
    if has_subwords(dictionary):
        remedy = (
            "the dictionary holds subwords, so cut the raw text with its subword model before "
            "fairseq-preprocess"
        )
    else:
        remedy = "preprocess it with a dictionary of its own language and tokenisation"
    raise UserError(f"{unknown_share:.0%} of {origin} is <unk>: {remedy}")


class TypedTextCheck:
    """The same refusal for fairseq-interactive, whose text arrives a line at a time."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._subword_tool = subword_tool(dictionary.symbols)
        self._symbols = frozenset(dictionary.symbols)  # --replace-unk adds to the dictionary
        self._token_count = 0
        self._unknown_count = 0
        self._has_seen_mark = False

    def add(self, lines: Sequence[str]) -> None:
        """Judge all the text so far, so that one odd line does not end a session."""
        if self._subword_tool is None:
            return
        tokens = [token for line in lines for token in line.split()]
        unknown = [token for token in tokens if token not in self._symbols]
        self._token_count += len(tokens)
        self._unknown_count += len(unknown)
        self._has_seen_mark |= any(mark in line for line in lines for mark in (SPACE, JOIN))
        is_mostly_unknown = self._unknown_count > _MOST_UNKNOWN * self._token_count
        # A subword model would have cut up an unknown word. SentencePiece marks every line that
        # it cuts, but subword-nmt leaves many unmarked.
        has_uncut_word = not self._has_seen_mark and any(len(token) > 1 for token in unknown)
        is_raw = has_uncut_word and (self._subword_tool == "sentencepiece" or is_mostly_unknown)
        if is_raw or (is_mostly_unknown and self._token_count >= _ENOUGH_TOKENS):
            raise UserError(
                f"{self._unknown_count / self._token_count:.0%} of the input is <unk>, because "
                "the model reads subwords: to cut raw text, add --bpe sentencepiece "
                "--sentencepiece-model FILE (or --bpe subword_nmt --bpe-codes FILE) with the "
                "source language's subword model"
            )
