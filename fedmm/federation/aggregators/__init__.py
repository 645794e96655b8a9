"""The server's rules: how updates are weighted, and how the model moves."""
