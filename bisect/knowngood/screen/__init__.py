"""Static evidence. It can refute a combination, and never pass one."""
