"""A leg is one translator. This package has what every leg offers, and each kind of leg.

`protocol` says what search and training ask of a leg, `kind` and `architecture` say what a kind
of leg must supply, and `registry` lists the kinds. Only `plain` and the `*_modules` files import
fairseq, which takes seconds, so the others import them when they are first needed.
"""
