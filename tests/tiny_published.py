"""A tiny Hugging Face model of each family, with random weights, in a folder as the Hub has it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import sentencepiece
import torch
import transformers
from transformers.models.mbart.tokenization_mbart import FAIRSEQ_LANGUAGE_CODES as MBART_TAGS
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART50_TAGS

SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
PROMPT = "the boy:"
_SIZES = {
    "d_model": 16,
    "max_position_embeddings": 128,
    "init_std": 0.4,  # so that every input shows in the output
    "scale_embedding": True,
    **{f"{half}_layers": 2 for half in ("encoder", "decoder")},
    **{f"{half}_attention_heads": 2 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 24 for half in ("encoder", "decoder")},
}


class Usage(NamedTuple):
    """How the family's documentation translates English into French."""

    source_tag: str | None = None  # the tokenizer's `src_lang`
    before_text: str = ""
    decoder_start: tuple[str, ...] = ("<pad>",)


USAGES = {
    "marian": Usage(),
    "multilingual-marian": Usage(before_text=">>fra<< "),
    "m2m100": Usage("en", decoder_start=("</s>", "__fr__")),
    "nllb": Usage("eng_Latn", decoder_start=("</s>", "fra_Latn")),
    "mbart": Usage("en_XX", decoder_start=("fr_XX",)),
    "mbart50": Usage("en_XX", decoder_start=("</s>", "fr_XX")),
    "t5": Usage(before_text=f"{PROMPT} "),
    "flan-t5": Usage(before_text=f"{PROMPT} "),
}


def learn_subwords(lines: list[str], path: Path, size: int) -> Path:
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*lines, "X, Y: 0123456789"]),
            model_writer=file,
            vocab_size=size,
            character_coverage=1,
            num_threads=1,
            minloglevel=2,
        )
    return path


def build(family: str, subwords: list[Path], folder: Path) -> Path:
    """`subwords` are two SentencePiece models. Only Marian uses the second."""
    folder.mkdir()
    tokenizer = _tokenizer(family, subwords, folder)
    torch.manual_seed(1)
    model = transformers.AutoModelForSeq2SeqLM.from_config(_config(family, tokenizer))
    for name, weight in model.state_dict().items():
        if "bias" in name or "norm" in name:  # these start at 0 and 1, which would hide their loss
            weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _scored_pieces(path: Path) -> list[tuple[str, float]]:
    model = sentencepiece.SentencePieceProcessor(str(path))
    return [(model.id_to_piece(index), model.get_score(index)) for index in range(3, len(model))]


def _vocabulary_file(tokens: list[str], folder: Path) -> str:
    ids = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    (folder / "vocab.json").write_text(json.dumps(ids))
    return str(folder / "vocab.json")


def _tokenizer(family: str, subwords: list[Path], folder: Path) -> Any:
    def scored(tokens: list[str]) -> list[tuple[str, float]]:
        return [(token, 0.0) for token in tokens]

    pieces = _scored_pieces(subwords[0])
    tokens = [piece for path in subwords for piece, _ in _scored_pieces(path)]
    if family.endswith("marian"):
        tags = [] if family == "marian" else [">>fra<<", ">>spa<<"]
        vocabulary = _vocabulary_file(["</s>", "<unk>", *tokens, *tags, "<pad>"], folder)
        languages = {"source_lang": "eng", "target_lang": "roa" if tags else "fr"}
        return transformers.MarianTokenizer(*map(str, subwords), vocabulary, **languages)
    if family == "m2m100":
        vocabulary = _vocabulary_file([*SPECIALS, *tokens], folder)
        return transformers.M2M100Tokenizer(vocabulary, str(subwords[0]))
    if family == "nllb":
        letters = sorted(set("".join(tokens)))
        merges = [("▁", letter) for letter in letters if letter != "▁"]
        symbols = [*SPECIALS, *letters, *map("".join, merges)]
        return transformers.NllbTokenizer(dict(zip(symbols, range(999), strict=False)), merges)
    if family.endswith("t5"):
        vocabulary = scored(["<pad>", "</s>", "<unk>"]) + pieces
        return transformers.T5Tokenizer(vocabulary, extra_ids=2)
    if family == "mbart":
        return transformers.MBartTokenizer(scored(SPECIALS) + pieces + scored(MBART_TAGS))
    return transformers.MBart50Tokenizer(scored(SPECIALS) + pieces + scored(MBART50_TAGS))


def _config(family: str, tokenizer: Any) -> Any:
    tag_ids = getattr(tokenizer, "lang_token_to_id", {}).values()
    ids = {
        "vocab_size": max([*tokenizer.get_vocab().values(), *tag_ids]) + 3,  # some go unused
        "pad_token_id": tokenizer.pad_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    if family != "mbart":
        start = USAGES[family].decoder_start[0]
        ids["decoder_start_token_id"] = tokenizer.convert_tokens_to_ids(start)
    if family.endswith("t5"):
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
        flan = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        return transformers.T5Config(**sizes, **ids, **(flan if family == "flan-t5" else {}))
    if family.endswith("marian"):
        return transformers.MarianConfig(activation_function="swish", **_SIZES, **ids)
    if family.startswith("mbart"):
        return transformers.MBartConfig(**_SIZES, **ids)
    return transformers.M2M100Config(**_SIZES, **ids)


class Reference:
    """English to French by `transformers` alone."""

    def __init__(self, family: str, folder: Path) -> None:
        self._usage = USAGES[family]
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
        if self._usage.source_tag:
            self.tokenizer.src_lang = self._usage.source_tag
            self.tokenizer.tgt_lang = self._usage.decoder_start[-1].strip("_")

    @torch.no_grad()
    def log_probs(self, source: str, written: list[str]) -> torch.Tensor:
        """Of every token, at the start and after each of the tokens that are `written`."""
        start = self._usage.decoder_start
        decoder_ids = self.tokenizer.convert_tokens_to_ids([*start, *written])
        inputs = self.tokenizer(self._usage.before_text + source, return_tensors="pt")
        logits = self._model(**inputs, decoder_input_ids=torch.tensor([decoder_ids])).logits
        return logits[0, len(start) - 1 :].log_softmax(1)

    def scores(self, source: str, written: list[str]) -> torch.Tensor:
        """Of each token, and of the end."""
        ids = self.tokenizer.convert_tokens_to_ids([*written, "</s>"])
        return self.log_probs(source, written)[range(len(ids)), ids]

    def target_tokens(self, text: str) -> list[str]:
        ids = self.tokenizer(text_target=text, add_special_tokens=False).input_ids
        return self.tokenizer.convert_ids_to_tokens(ids)
