"""Operations in `torch.compile`, `torch.export` and `torch.func`, and their derivatives."""
