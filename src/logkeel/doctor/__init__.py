"""The checks of `logkeel doctor`. They change nothing, but for one probe object in the store."""
