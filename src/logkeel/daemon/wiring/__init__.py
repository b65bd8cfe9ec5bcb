"""From a section of the settings to the logs that the daemon backs up."""
