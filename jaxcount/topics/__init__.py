"""The topic model, `TopicModel`: its samplers, and what is made of the draws."""
