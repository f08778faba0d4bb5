"""The published blocked Gibbs samplers, which update many matrices at once."""
