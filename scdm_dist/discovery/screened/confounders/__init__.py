"""What many series share, and would otherwise pass for edges."""
