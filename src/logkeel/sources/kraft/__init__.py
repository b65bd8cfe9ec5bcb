"""The KRaft metadata log, from a node's files or from its leader."""
