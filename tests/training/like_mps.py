"""Make the meta device stand in for Apple's GPU: it computes, and refuses what mps refuses."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
COPIES = aten._to_copy.default, aten.copy_.default


def _view(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


class LikeMps(TorchDispatchMode):
    """Keeps the values of each meta tensor on the CPU, and runs every kernel there."""

    def __init__(self):
        super().__init__()
        self.twins, self.kernels = {}, set()

    def twin(self, tensor, device):
        storage = tensor.untyped_storage()
        if storage._cdata not in self.twins:
            other = torch.UntypedStorage(storage.nbytes(), device=device)
            self.twins |= {storage._cdata: other, other._cdata: storage}
        return _view(self.twins[storage._cdata], tensor)

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        target = kwargs.get("device")
        if target != META and not any(tensor.is_meta for tensor in given):
            return kernel(*args, **kwargs)
        self.kernels.add(kernel)
        dtypes = [tensor.dtype for tensor in given if tensor.ndim] + [kwargs.get("dtype")]
        assert torch.float64 not in dtypes, f"{kernel} takes float64 to or from the device"
        assert kernel in COPIES or all(t.is_meta or not t.ndim for t in given), f"{kernel} mixes"
        assert not kwargs.get("non_blocking"), "the copy may outlive its source"
        assert "adaptive" not in kernel.name(), "mps pools by whole factors only"
        originals = {}

        def to_cpu(tensor):
            twin = self.twin(tensor, CPU) if tensor.is_meta else tensor
            originals[id(twin)] = tensor
            return twin

        def back(tensor):
            assert tensor.dtype != torch.float64, f"{kernel} makes float64 on the device"
            return originals[id(tensor)] if id(tensor) in originals else self.twin(tensor, META)

        if torch.Tag.inplace_view in kernel.tags:
            return kernel(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, to_cpu, (args, kwargs))
        result = kernel(*args, **kwargs | ({"device": CPU} if target else {}))
        return result if target == CPU else tree_map_only(torch.Tensor, back, result)
