"""From a table to series: which cells are numbers, times, subjects and names."""
