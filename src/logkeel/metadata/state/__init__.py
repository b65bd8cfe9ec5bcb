"""A cluster's state: replaying records into it, and folding it into a snapshot."""
