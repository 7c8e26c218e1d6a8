"""Builds metrics at each scrape, so they stay out of the metric files that SGLang's processes share."""

from collections.abc import Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

MetricValues = float | Mapping[Any, float]
"""One number, or a number for each tuple of label values."""


def gauge(name: str, help_text: str, values: MetricValues, *labels: str) -> Metric:
    return _add_samples(GaugeMetricFamily(f"cacheledger_{name}", help_text, labels=labels), values)


def counter(name: str, help_text: str, values: MetricValues, *labels: str) -> Metric:
    return _add_samples(CounterMetricFamily(f"cacheledger_{name}", help_text, labels=labels), values)


def _add_samples(family: GaugeMetricFamily | CounterMetricFamily, values: MetricValues) -> Metric:
    for labels, value in sorted(values.items()) if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(labels, float(value))
    return family
