"""New values for the leaves of trees that are already grown."""
