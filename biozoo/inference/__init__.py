"""Fast inference for any Keras classifier: graph rewrites, the compiler, predictors and cached features."""
