"""How much, and what if: coefficients, responses and interventions, from the structural equations."""
