"""Writes plans as other engines' configuration."""
