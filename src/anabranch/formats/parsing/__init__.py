"""What all readers of users' files share: text, YAML and JSON, tables, dates and typed fields."""
