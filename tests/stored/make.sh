#!/usr/bin/env bash
# Usage: make.sh NAME. Stores what the installed release writes; run it when a format changes.
set -euo pipefail
mkdir "$(dirname "$0")/$1"
cd "$(dirname "$0")/$1"
mkdir text
for words in "de eins zwei drei" "en one two three" "fr un deux trois"; do
  read -r language a b c <<< "$words"
  for x in $a $b $c; do for y in $a $b $c; do echo "$x $y"; done; done > "text/a.$language"
done
printf '%s\n' "one two three" "three two one" > text/mono
fairseq-pivot prepare --langs de,en,fr --source-pivot text/a --pivot-target text/a --bridge text/a \
  --mono en=text/mono --vocab-size 24 --out data
tiny=(--encoder-embed-dim 8 --encoder-hidden-size 8 --decoder-embed-dim 8 --decoder-hidden-size 8
  --dropout 0 --lr 0.03 --pivot-precision float32)
fairseq-train data --user-dir fairseq_pivot --task pivot_joint --arch pivot_lstm_small "${tiny[@]}" \
  --optimizer pivot_muon --max-tokens 3000 --max-update 98 --disable-validation --valid-subset train \
  --lr-scheduler polynomial_decay --total-num-update 101 \
  --no-epoch-checkpoints --save-interval 1000 --save-dir . > /dev/null
fairseq-pivot train data --out model --recipe likelihood "${tiny[@]}" --max-update 100
fairseq-pivot translate model --jsonl --precision float32 --input text/a.de --output model.jsonl
fairseq-pivot export checkpoint_last.pt --out text/model
fairseq-pivot translate text/model --jsonl --precision float32 --input text/a.de --output checkpoint.jsonl
PYTHONPATH="../..:${PYTHONPATH:-}" python - <<'END'
from pathlib import Path
from tiny_published import build, learn_subwords

lines = [line for path in sorted(Path("text").glob("a.*")) for line in path.read_text().splitlines()]
build("marian", [learn_subwords(lines, Path("text/spm"), 38)] * 2, Path("text/marian"))
END
fairseq-pivot import text/marian --langs en,fr --out published
fairseq-pivot translate published --jsonl --precision float32 --input text/a.en --output published.jsonl
mv model/training/run.json .
rm -r text lock model/training
