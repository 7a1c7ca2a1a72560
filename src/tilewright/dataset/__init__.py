"""Data sets of measured configurations, and the predictors that learn from them."""
