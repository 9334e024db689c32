"""Other tools' files, read into pipeline and network files."""
