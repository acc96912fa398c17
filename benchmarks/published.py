"""Compare an imported model with `transformers`' `generate`: CPU time, and BLEU.

    python benchmarks/published.py google-t5/t5-small multi30k/valid --langs en,fr

Both read raw lines, with the same beam and one thread. They take turns on blocks of lines.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import sacrebleu
import torch
from running import measured, read
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import fairseq_pivot
from fairseq_pivot.formats.model_folder import read_model

BEAM = 5
BLOCK_LINES = 100
GENERATE_BATCH = 25
Translate = Callable[[list[str]], list[str]]


def with_generate(name: str, imported: Path) -> Translate:
    """With the same tags and prompt, and in batches of similar length."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    framing = read_model(imported).legs[0].kind.framing
    before, after, tags = map(
        tokenizer.convert_tokens_to_ids,
        (list(framing.before_source), list(framing.after_source), list(framing.before_target)),
    )

    def translate(lines: list[str]) -> list[str]:
        ids = {line: tokenizer.encode(line, add_special_tokens=False) for line in lines}
        by_length, translations = sorted(ids, key=lambda line: len(ids[line])), {}
        for start in range(0, len(by_length), GENERATE_BATCH):
            batch = by_length[start : start + GENERATE_BATCH]
            framed = {"input_ids": [before + ids[line] + after for line in batch]}
            outputs = model.generate(
                **tokenizer.pad(framed, return_tensors="pt"),
                num_beams=BEAM,
                early_stopping=True,
                max_new_tokens=3 * len(ids[batch[-1]]) + 10,
                forced_bos_token_id=tags[0] if tags else None,
            )
            texts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
            translations.update(zip(batch, texts, strict=True))
        return [translations[line] for line in lines]

    return translate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("text", type=Path, help="the prefix of TEXT.LANG")
    parser.add_argument("--langs", required=True)
    parser.add_argument("--lines", type=int, default=300)
    args = parser.parse_args()
    torch.set_num_threads(1)
    sources, references = (
        read(Path(f"{args.text}.{code}"))[: args.lines] for code in args.langs.split(",")
    )
    seconds, outputs = defaultdict(float), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        imported = Path(scratch, "model")
        measured("import", args.model, "--langs", args.langs, "--out", imported)
        systems = {"generate": with_generate(args.model, imported)}
        for precision in ("float32", "auto"):
            systems[precision] = fairseq_pivot.load(imported, "cpu", precision).translate
        for start in range(0, len(sources), BLOCK_LINES):
            for name, translate in systems.items():
                began = time.process_time()
                outputs[name] += translate(sources[start : start + BLOCK_LINES])
                seconds[name] += time.process_time() - began

    print(f"{'':10}{'lines/s':>9}{'speed':>7}{'BLEU':>7}{'same lines':>12}")
    for name, lines in outputs.items():
        bleu = sacrebleu.corpus_bleu(lines, [references]).score
        same = sum(map(str.__eq__, lines, outputs["generate"]))
        speed = seconds["generate"] / seconds[name]
        print(f"{name:10}{len(lines) / seconds[name]:9.1f}{speed:6.1f}×{bleu:7.2f}{same:12}")


if __name__ == "__main__":
    main()
