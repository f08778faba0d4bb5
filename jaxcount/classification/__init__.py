"""The open-vocabulary classifier, `NaiveBayes`: its training, scores and explanations."""
