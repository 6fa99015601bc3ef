"""A scorer that gets the groups of the scored rows, which ``make_scorer`` cannot give."""

from sklearn.utils.metadata_routing import MetadataRequest

from .wrapping import takes


class GroupScorer:
    """Asks metadata routing for the groups and weights that its ``__call__`` takes."""

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the groups of the scored rows, and for their weights if those count."""
        request = MetadataRequest(owner=type(self).__name__)
        for name in ("groups", "sample_weight")[: 1 + self._accept_sample_weight()]:
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Tell a search that runs without routing whether to pass its weights."""
        return takes(self, "__call__", "sample_weight")
