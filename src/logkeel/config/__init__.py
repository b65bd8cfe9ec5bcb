"""Settings from YAML and the environment. Only cli/ and daemon/ import them."""
