"""What every cloud's store has in common."""
