"""Topic models: their samplers, and what is made of the draws."""
