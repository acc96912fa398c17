"""`fairseq-pivot train`. Start with `catalogue.py`, which has a function for each recipe."""

RECIPE_NAMES = ("best", "direct", "independent", "hard", "soft", "likelihood", "online-likelihood")
