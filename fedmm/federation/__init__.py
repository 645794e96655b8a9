"""The client, the server, the messages between them, and the loop over rounds."""
