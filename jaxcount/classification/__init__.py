"""The open-vocabulary classifier, `NaiveBayes`: its training, scores and explanations.

Start at `naive_bayes`, which checks the user's arguments, and `learning`, which does the fitting.
`class_table` defines *feature index*, *pair index* and *lane*, `cpu_scoring` defines *feature log
score*, and `training_rows` defines *original*.
"""
