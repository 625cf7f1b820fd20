"""What a store holds for a model: manifest, leases, snapshots, heartbeats. Also exports, and read access."""
