"""The work of each command, as a function that yields `Report`s and prints nothing."""
