"""From the posteriors of classes to calibrated logits, and the reasons for them."""
