"""From the files that people download to fairseq's binary format."""
