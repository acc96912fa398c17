#!/usr/bin/env bash
# Usage: run.sh es,en,fr TEXT OUT [fairseq-train flags]. Run again, it continues.
set -euo pipefail
langs=$1 text=$2 out=$3
shift 3
IFS=, read -r source pivot target <<< "$langs"

if [ ! -d "$out/data" ]; then
  mkdir -p "$out"
  for language in "$source" "$target"; do
    head -n 100000 "$text/train.$source-$target.$language" > "$out/bridge.$language"
  done
  fairseq-pivot prepare --langs "$langs" --out "$out/data" \
    --source-pivot "$text/train.$source-$pivot" --pivot-target "$text/train.$pivot-$target" \
    --bridge "$out/bridge" --valid "$text/valid" --test "$text/test" \
    --words --vocab-size 30000 --max-length 50 --split-overlap
fi

paper=(--arch pivot_rnnsearch --clip-norm 0.1 --optimizer adam --lr 0.0005)
for recipe in independent hard soft; do
  fairseq-pivot train "$out/data" --out "$out/$recipe" --recipe "$recipe" "${paper[@]}" "$@"
done
start=$out/independent/training/legs/checkpoint_best.pt
fairseq-pivot train "$out/data" --out "$out/likelihood" --recipe online-likelihood "${paper[@]}" \
  --source-pivot-checkpoint "$start" --pivot-target-checkpoint "$start" \
  --pivot-top-k 10 --lr 0.0001 "$@"

# That run exports the legs that it started from if they validate better, so name what it trained.
likelihood=$out/likelihood/training/candidates/likelihood
fairseq-pivot evaluate "$out"/{independent,hard,soft} "$likelihood" \
  --test "$text/test" --lowercase --report "$out/report.html"
