"""Drives the cluster of tools/labcluster, for the cluster tests, the demo and the benchmarks.

The cluster's addresses exist only on its own network: see `run_in_network`.
"""

from lab.client import Address, Client, Load
from lab.cluster import Cluster, Json
from lab.resources import ModelServer, Namespace
from lab.store import Store
from lab.waiting import eventually, steadily

__all__ = [
    "Address",
    "Client",
    "Cluster",
    "Json",
    "Load",
    "ModelServer",
    "Namespace",
    "Store",
    "eventually",
    "steadily",
]
