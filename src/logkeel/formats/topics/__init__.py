"""What state topics hold, and what a backup records about a topic."""
