"""The name under which tests/unit/test_connections.py imports the hard connection's embedding."""

from fairseq_pivot.connections import hard


class TiedEmbedding(hard.TiedEmbedding):
    own = property(lambda self: self.unshared)
