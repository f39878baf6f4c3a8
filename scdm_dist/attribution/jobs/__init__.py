"""From a request to blocks of effects: checks, chunks, streaming and resuming."""
