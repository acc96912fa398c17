#!/usr/bin/env bash
# Usage: none.sh DATA OUT [flags]
# Independent training: the legs share nothing but the run.
source "$(dirname "$0")/common.sh"

# One pivot is enough for the cascade's validation loss.
train_and_score 3000 --connection none --pivot-top-k 1 "$@"
