"""The network that the parameters name, and its stored weights."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Size, Tensor

from owd_core.alignment.v2l import V2L
from owd_core.detection.network import Network
from owd_core.detection.region.network import RegionNetwork
from owd_core.errors import OwdError
from owd_core.params import Params
from owd_core.pretrained.runtime import device

WEIGHTS = "network.safetensors"


def region_network(params: Params, v2l: V2L) -> RegionNetwork:
    network = RegionNetwork(params, v2l.linear.in_features, v2l.linear.out_features)
    network.head.v2l.load_state_dict(v2l.state_dict())
    return network.to(device()).eval()


def new_network(params: Params, v2l: V2L) -> Network:
    if params.train.pretrained is None:
        return region_network(params, v2l)
    from owd_core.detection.grounding_dino.network import GroundedNetwork

    return GroundedNetwork(params).to(device()).eval()


def save_weights(network: Network, folder: Path) -> None:
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in network.stored().items()}
    save_file(tensors, folder / WEIGHTS)


def load_weights(network: Network, folder: Path) -> None:
    tensors = load_file(folder / WEIGHTS)
    if _shapes(tensors) != _shapes(network.stored()):
        raise OwdError(f"{folder / WEIGHTS} does not hold this model's weights. Make it again with `owd run`.")
    network.load_state_dict(tensors, strict=False)


def _shapes(tensors: dict[str, Tensor]) -> dict[str, Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
