"""A leg is one translator. This package has what every leg offers, and each kind of leg."""
