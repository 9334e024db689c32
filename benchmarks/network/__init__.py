"""Plans and scaling on shaped links, simulated and real."""
