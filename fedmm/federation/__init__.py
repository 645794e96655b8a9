"""A client's round, the server's rules, and the loop over rounds."""
