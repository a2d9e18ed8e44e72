"""What annotation tools and a PACS export. Each format has a small reader that gives `Mark`s."""

from workloads.cohort.sheets.exports.formats import read_export

__all__ = ["read_export"]
