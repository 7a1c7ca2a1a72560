"""Measuring on the hosts of a Dask cluster. Dask is imported only when one is used."""

from tilewright.measure.cluster.workers import ClusterWorkers

__all__ = ["ClusterWorkers"]
