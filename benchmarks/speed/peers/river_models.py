"""River's clusterers, tuned with knowledge that Drumlin does not get: the count and the scale."""

from river import cluster


def create_kmeans():
    return cluster.KMeans(n_clusters=8, halflife=0.1, sigma=3, seed=0)


def create_stream_kmeans():
    return cluster.STREAMKMeans(chunk_size=100, n_clusters=8, halflife=0.5, sigma=3, seed=0)


def create_dbstream():
    return cluster.DBSTREAM(
        clustering_threshold=7,  # Just under the gap between groups. At 5 it is three times slower.
        fading_factor=0.002,
        cleanup_interval=100,
        intersection_factor=0.15,
        minimum_weight=2,
    )
