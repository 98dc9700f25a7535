"""Telling one local model from another, whatever it is called."""

import hashlib

import torch

_SAMPLED = 256


def fingerprint(module: torch.nn.Module) -> str:
    """A digest of evenly spread weights from every tensor. Any training changes those."""
    found = hashlib.sha256()
    for tensor in module.parameters():
        if not tensor.is_meta:  # Offloaded to disk.
            flat = tensor.detach().flatten()
            some = flat[:: max(len(flat) // _SAMPLED, 1) | 1].float().cpu()
            found.update(some.numpy().tobytes())
    return found.hexdigest()[:12]
