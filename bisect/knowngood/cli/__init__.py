"""Arguments, display, and the one place where errors become messages."""
