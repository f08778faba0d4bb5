"""Each command's options, as one frozen dataclass whose docstring is the command's help.

A field is an option, or a dataclass that holds a group of options. These modules import no JAX, so
that help appears at once. The work is done in `cli.reports`, and `cli.catalogue` pairs the two.
"""
