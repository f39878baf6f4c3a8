"""What would show up as false edges, and how it is found and removed."""
