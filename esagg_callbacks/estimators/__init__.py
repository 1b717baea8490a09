"""scikit-learn estimators that train a few varied runs and blend all their checkpoints."""
