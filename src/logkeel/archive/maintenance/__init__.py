"""The slow work on a timeline that is being written: consolidation, repair and retention."""
