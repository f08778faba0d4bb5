"""Special functions and random variates for compiled loops."""
