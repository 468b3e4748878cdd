"""PinSage (Ying et al., 2018): GraphSAGE with neighbors ranked by random walk visits, and with hard negatives."""

from typing import TYPE_CHECKING, override

from graphrec.models.neural.graph.graphsage import SageModel
from graphrec.models.neural.graph.settings import PinSageSettings

if TYPE_CHECKING:
    from graphrec.models.neural.graph.sage_networks import SageNetwork


class PinSage(SageModel[PinSageSettings]):
    @override
    def get_network_class(self) -> "type[SageNetwork]":
        from graphrec.models.neural.graph.sage_networks import PinSageNetwork

        return PinSageNetwork
