"""The one outer loop, its parameter store, and the stages of each preset."""
