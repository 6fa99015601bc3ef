"""The scikit-learn contract: parameters, input checks, labels and saving."""
