"""SCDM as published: one MLP over every source's gated history, meta-trained across targets.

Axis names: a `task` is one target in one episode, and an `input` is one gate's copy of a source.
"""
