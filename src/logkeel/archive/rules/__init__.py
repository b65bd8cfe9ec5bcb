"""What a listing means, when to flush, what to merge and what to prune. No I/O."""
