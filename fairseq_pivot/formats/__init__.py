"""Everything that is stored on disk, and the conversions between those formats."""
