"""The base class of the estimators of count rows, and the scikit-learn transformers."""
