"""The flow builder, and what each step does to a batch."""
