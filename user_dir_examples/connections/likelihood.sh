#!/usr/bin/env bash
# Usage: likelihood.sh DATA OUT TRAINED_CHECKPOINT [flags]
# Equation 15: the cascade also learns from the bridge, through the 10 best pivots of each
# sentence. As in the paper it starts from trained legs, since random ones find no useful pivot.
source "$(dirname "$0")/common.sh"
start=$1
shift

# A bridge batch has a quarter of a leg's tokens, and each costs 10 translations.
train_and_score 400 --connection likelihood --connection-weight 1 --pivot-top-k 10 \
  --bridge-share 0.25 --lr 0.0005 \
  --source-pivot-checkpoint "$start" --pivot-target-checkpoint "$start" "$@"
