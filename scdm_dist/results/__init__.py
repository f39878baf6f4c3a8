"""A finished fit: its tables, forecasts, files and exports."""
