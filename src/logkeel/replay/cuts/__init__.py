"""Where the topics of a restore end, so that together they show one moment."""
