"""Every difference between upstream releases, told by features and never by version numbers."""
