# Sourced by the four scripts, whose first arguments are DATA and OUT.
set -euo pipefail
data=$1
out=$2
shift 2
# shellcheck disable=SC2206  # LANGUAGES is several words
task=("$data" --user-dir fairseq_pivot --task pivot_joint ${LANGUAGES:-})

# train_and_score UPDATES [fairseq-train flags]
train_and_score() {
  local updates=$1
  shift
  # Each update has up to 1,500 tokens from each leg. The best checkpoint is the cascade's best.
  fairseq-train "${task[@]}" --arch pivot_lstm_small --criterion pivot_joint \
    --label-smoothing 0.1 --optimizer adam --adam-betas '(0.9,0.98)' --clip-norm 1 \
    --lr 0.003 --lr-scheduler polynomial_decay --warmup-updates $((updates / 30)) \
    --total-num-update "$updates" --max-update "$updates" --max-tokens 1500 \
    --eval-bleu --eval-bleu-args '{"max_len_a": 2, "max_len_b": 10}' \
    --best-checkpoint-metric bleu --no-epoch-checkpoints --save-dir "$out" "$@"

  # Z- lines are the pivots, and D- lines the translations.
  fairseq-generate "${task[@]}" --path "$out/checkpoint_best.pt" --batch-size 64 \
    --post-process sentencepiece --scoring sacrebleu --print-pivot
}
