"""The default method, preset `screened`. `stages.discover` orders its parts. docs/method.md has its maths."""
