"""The `kafka` section, and the certificates, stores and Java client files that it names."""
