"""What both methods share: the memory of a search, its best answer, and molecules as bitsets."""
