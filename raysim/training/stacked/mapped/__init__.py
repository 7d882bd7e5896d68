"""A stack for any module: its own `forward` runs once for all the clients, under `torch.vmap`."""
