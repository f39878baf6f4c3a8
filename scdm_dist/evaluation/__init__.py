"""How good a graph is: against a true graph, or by checks that need none."""
