"""What the tests share: independent answers, inputs and checks."""
