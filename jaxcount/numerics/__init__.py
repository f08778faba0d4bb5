"""Special functions, quadrature and random variates. Nothing here knows about matrices."""
