"""A folder for `sys.path`, from which a process that a step spawns imports the flow."""
