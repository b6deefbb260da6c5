"""What people hand us: stack files, package lists, logs."""
