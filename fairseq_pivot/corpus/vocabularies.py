"""Counting words, and learning a language's vocabulary."""

import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import regex
import sentencepiece

from fairseq_pivot.corpus.rows import Row, batches
from fairseq_pivot.text.codec import SPACE, Codec
from fairseq_pivot.text.lines import file_blocks
from fairseq_pivot.text.normalise import normalise
from fairseq_pivot.text.spans import MASK
from fairseq_pivot.vocabulary import BOS, EOS, PAD, SPECIALS, UNK

WORD = regex.compile(r"\w+")
# A word, or one character of a script that has no spaces between words.
LETTER_RUN = regex.compile(
    r"[\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]]"
    r"|[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]]+",
    regex.VERSION1,
)
DEFAULT_WORDS = 30_000

# Rare characters are left unknown, and so get copied, as long as together they are rare too.
# Both are shares of the text.
_RARE_CHARACTER = 2e-6
_ALL_UNKNOWN_CHARACTERS = 5e-5
_MOST_TOKENS = 300_000  # that subwords are learnt from


def count_tokens(rows: Iterable[Row]) -> tuple[Counter[str], Counter[str]]:
    """How often each string between spaces occurs on either side."""
    sides: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for batch in batches(rows, 5000):
        for counts, texts in zip(sides, zip(*batch, strict=True), strict=True):
            counts.update(" ".join(texts).split(" "))
    return sides


def count_tokens_in_files(paths: Iterable[Path]) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for path in paths:
        for lines in file_blocks(path):
            tokens.update(normalise(" ".join(lines)).split())
    return tokens


def count_words(tokens: Counter[str]) -> Counter[str]:
    """The same without the punctuation that clings to words."""
    words: Counter[str] = Counter()
    for token, count in tokens.items():
        for word in (token,) if token.isalpha() else WORD.findall(token):
            words[word] += count
    return words


def default_size(corpus_tokens: int, tokens: Counter[str]) -> int:
    """Subwords for a language with these tokens, given the size of the larger leg's corpus.

    Half of them are kept for pieces longer than a character, however many characters there are.
    """
    size = 4000 if corpus_tokens < 2e6 else 8000 if corpus_tokens < 1e7 else 16000
    return max(size, len(_alphabet(_count_characters(tokens))) + size // 2)


def learn_words(tokens: Counter[str], size: int) -> Codec:
    ranked = (
        token for token, _ in tokens.most_common() if token not in SPECIALS and MASK not in token
    )
    return Codec([*SPECIALS, *itertools.islice(ranked, size)], None)


def _count_characters(tokens: Counter[str]) -> Counter[str]:
    # Grouping lets `Counter` do the inner loop. Without spaces, every sentence is a token.
    by_count = defaultdict(list)
    for token, count in tokens.items():
        by_count[count].append(token)
    characters: Counter[str] = Counter()
    for count, group in by_count.items():
        for character, occurrences in Counter(itertools.chain.from_iterable(group)).items():
            characters[character] += count * occurrences
    return characters


def _alphabet(characters: Counter[str]) -> set[str]:
    total = characters.total()
    alphabet, unknown = characters.keys() - {MASK, SPACE}, 0
    for character, count in reversed(characters.most_common()):
        unknown += count
        if count >= _RARE_CHARACTER * total or unknown > _ALL_UNKNOWN_CHARACTERS * total:
            break
        alphabet.discard(character)
    return alphabet


def learn_subwords(tokens: Counter[str], size: int) -> Codec:
    """There are more than `size` if the characters alone need more.

    BPE never merges across a space, so token counts stand for the whole text.
    """
    characters = _count_characters(tokens)
    alphabet = _alphabet(characters)
    blanks = {ord(character): " " for character in characters.keys() - alphabet}
    common = [(token.translate(blanks), count) for token, count in tokens.most_common(_MOST_TOKENS)]
    only_in_rare_tokens = alphabet.difference(*(token for token, _ in common))
    common += [(character, 1) for character in sorted(only_in_rare_tokens)]
    rows = [f"{token.strip()}\t{count}" for token, count in common if token.strip()]

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(rows or ["a\t1"]),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, len(SPECIALS) + len(alphabet | {SPACE})),
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",  # its own rules would drop ZWJ and rewrite "²"
        bos_id=BOS,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNK,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return Codec(processor.id_to_piece(list(range(len(processor)))), model.getvalue())
