"""The HTML report of a run, and its main plots as matplotlib figures."""
