"""The optimal search beside IBM CP Optimizer and CP-SAT, and the paper's Figure 2."""
