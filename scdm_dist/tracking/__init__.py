"""MLflow tracking. MLflow runs in a process of its own, so a fit never waits for it or imports it."""
