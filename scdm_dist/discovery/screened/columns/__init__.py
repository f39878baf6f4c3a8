"""From the series to the columns of every regression."""
