"""Messages to feature columns. A new message format is parsed here."""
