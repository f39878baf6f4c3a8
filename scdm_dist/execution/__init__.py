"""Where work runs and how it reports: workers, pools, saved blocks and events."""
