"""The path integral, and the products with a surrogate's Jacobian that it needs."""
