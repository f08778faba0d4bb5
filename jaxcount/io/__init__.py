"""Reading files of counts and texts, and saving models."""
