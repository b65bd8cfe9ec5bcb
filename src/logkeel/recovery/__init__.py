"""Recovery in one command: nodes report from their pre-start step, and one plan answers them."""
