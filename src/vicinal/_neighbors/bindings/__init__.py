"""Running any operation on a framework's arrays: eagerly on either device, or under a trace."""
