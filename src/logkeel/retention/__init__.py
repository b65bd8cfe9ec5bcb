"""What each kind of log may give up, and what must be proved first."""
