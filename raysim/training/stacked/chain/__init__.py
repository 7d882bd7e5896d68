"""A stack for a plain chain of common layers, with gradients written out and no autograd."""
