"""The Ray that work runs on, embedded or remote: starting it, sizing workers, sending jobs, and gauges."""
