#!/usr/bin/env bash
# Usage: run.sh NEW_FOLDER
set -euo pipefail
out=$1
text=$out/text

echo "== A synthetic Spanish, English and French corpus"
python "$(dirname "$0")/make_corpus.py" "$text"
fairseq-pivot prepare --langs es,en,fr --source-pivot "$text/train.es-en" \
  --pivot-target "$text/train.en-fr" --bridge "$text/train.es-fr" \
  --valid "$text/valid" --test "$text/test" --out "$out/data"

settings=(--dropout 0 --max-tokens 400)
echo "== Training the legs independently"
fairseq-pivot train "$out/data" --out "$out/legs" --recipe independent "${settings[@]}" \
  --encoder-embed-dim 64 --encoder-hidden-size 64 --decoder-embed-dim 64 \
  --decoder-hidden-size 96 --max-update 200

# Both runs go on from those legs with the same settings, so only the connection differs.
legs=$out/legs/training/legs/checkpoint_best.pt
settings+=(--source-pivot-checkpoint "$legs" --pivot-target-checkpoint "$legs"
  --max-update 60 --lr 0.002)
echo "== Training them further with no connection"
fairseq-pivot train "$out/data" --out "$out/control" --recipe independent "${settings[@]}"
echo "== Training them further with the likelihood connection"
fairseq-pivot train "$out/data" --out "$out/connected" --recipe online-likelihood "${settings[@]}"

# A run exports the legs that it started from if they validate better, so name what it trained.
models=("$out/control/training/candidates/cascade" "$out/connected/training/candidates/likelihood")
echo "== Scores on synthetic test text"
fairseq-pivot evaluate "${models[@]}" --test "$text/test"

echo "== Some test sentences"
head -n 4 "$text/test.es" | tee "$out/sample.es"
for model in "${models[@]}"; do
  echo "== Their pivots and translations by $model"
  fairseq-pivot translate "$model" --show-pivot --input "$out/sample.es"
done
