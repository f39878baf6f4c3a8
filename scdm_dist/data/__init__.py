"""Reading and preparing time series."""
