"""The verbs: each joins data, a preset or an explainer, workers and tracking."""
