"""The `jaxcount` command."""
