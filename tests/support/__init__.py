"""What the tests build on: real wheels, and a real index that serves them."""
