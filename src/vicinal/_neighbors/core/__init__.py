"""The definitions and the arithmetic that the kernels of every device share."""
