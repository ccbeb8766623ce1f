"""Install modelet in the running test cluster, or bring it up to date."""

from lab.cluster import Cluster
from lab.installation import install

install(Cluster())
