"""The strategies that `optimal` is compared with."""
