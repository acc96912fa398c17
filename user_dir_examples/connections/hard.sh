#!/usr/bin/env bash
# Usage: hard.sh DATA OUT [flags]
# Equation 12: a pivot word has one vector, which the first leg writes and the second reads.
# There is no term to weigh, so --connection-weight has no effect.
source "$(dirname "$0")/common.sh"

train_and_score 3000 --connection hard --pivot-top-k 1 "$@"
