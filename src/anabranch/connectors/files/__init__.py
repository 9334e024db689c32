"""Sources and sinks for files and pipes."""
