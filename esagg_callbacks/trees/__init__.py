"""What a plug-in implements, and how a model reads features and labels."""
