"""One plug-in for each framework. docs/code-map.md says what a plug-in provides."""
