"""A call's arguments, checked and put into the form that the backends read."""
