#!/usr/bin/env bash
# Usage: soft.sh DATA OUT [flags]
# Equation 13: the legs' two vectors for a pivot word are drawn together.
# The distances count once for the whole corpus, so a larger corpus needs a larger weight to
# feel the same pull. The paper's is 1.
source "$(dirname "$0")/common.sh"

train_and_score 3000 --connection soft --connection-weight 1 --pivot-top-k 1 "$@"
