//! Prometheus metrics. Every label value comes from the settings or from an enum, never from a client.

use std::fmt;

use http::Response;
use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Registry, Unit},
};
use strum::VariantArray;

use crate::engine::{Entry, State};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PREFIX: &str = "poolshim";
const LATENCY_BUCKETS: [f64; 12] = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];
/// Stands for clouds that only other users of the journal serve.
const OTHER_CLOUD: &str = "other";

type Labels<const N: usize> = [(&'static str, String); N];

/// What became of a request. Any decision but `Forwarded` travels in the response's extensions.
#[derive(Clone, Copy, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Decision {
    Forwarded,
    /// The request, or the cloud's answer, was changed.
    Translated,
    /// poolshim made the answer.
    Answered,
    Refused,
    Failed,
}

impl Decision {
    pub fn behind<B>(response: &Response<B>) -> Self {
        response.extensions().get().copied().unwrap_or(Self::Forwarded)
    }
}

#[derive(Clone)]
pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram>,
}

/// One cloud's series, looked up once so that no request hashes a label.
pub struct Meters {
    requests: Vec<Counter>,
    pub latency: Histogram,
}

impl Meters {
    pub fn count(&self, decision: Decision) {
        self.requests[decision as usize].inc();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self { requests: Family::default(), latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)) }
    }
}

impl Metrics {
    pub fn meters(&self, cloud: &str) -> Meters {
        let counter = |decision| self.requests.get_or_create_owned(&labels(cloud, "decision", <&str>::from(decision)));
        Meters {
            requests: Decision::VARIANTS.iter().map(counter).collect(),
            latency: self.latency.get_or_create_owned(&[("cloud", cloud.to_owned())]),
        }
    }

    /// `failed` are the failures that no client has heard of; `open`, what else is not settled.
    pub fn render(
        &self,
        clouds: &[String],
        open: &[Entry],
        failed: &[Entry],
        now: Timestamp,
    ) -> Result<String, fmt::Error> {
        let (counts, ages) = (Family::<Labels<2>, Gauge>::default(), Family::<Labels<2>, Gauge>::default());
        let gauges = |cloud: &str, state: State| {
            let labels = labels(cloud, "state", state.into());
            (counts.get_or_create_owned(&labels), ages.get_or_create_owned(&labels))
        };
        // A series at zero lets an alert tell "none" from "not scraped".
        for cloud in clouds {
            for state in [State::Running, State::Parked, State::Held, State::Failed] {
                gauges(cloud, state);
            }
        }
        let failed = failed.iter().map(|entry| (entry, State::Failed));
        for (entry, state) in open.iter().map(|entry| (entry, entry.state)).chain(failed) {
            let (count, age) = gauges(if clouds.contains(&entry.cloud) { &entry.cloud } else { OTHER_CLOUD }, state);
            count.inc();
            age.set(age.get().max(entry.since.map_or(0, |since| now.duration_since(since).as_secs())));
        }

        let mut registry = Registry::with_prefix(PREFIX);
        registry.register("requests", "Requests answered, by what poolshim did", self.requests.clone());
        let help = "Time until the cloud's answer began, or the call failed";
        registry.register_with_unit("upstream_latency", help, Unit::Seconds, self.latency.clone());
        registry.register("operations", "Operations and held deletes that are not settled", counts);
        registry.register_with_unit("oldest_operation_age", "Time since the oldest of them began", Unit::Seconds, ages);
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }
}

fn labels(cloud: &str, name: &'static str, value: &str) -> Labels<2> {
    [("cloud", cloud.to_owned()), (name, value.to_owned())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_show_their_number_and_greatest_age_under_known_labels_only() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let entry = |cloud: &str, state, since| Entry {
            since: Some(at(since)),
            ..Entry::unjournalled(state, cloud, "shop", None, String::new())
        };
        let open = [entry("a", State::Parked, 10), entry("a", State::Parked, 70), entry("stranger", State::Held, 99)];
        let clouds = ["a".to_owned(), "b\"\n".to_owned()];
        let page = Metrics::default().render(&clouds, &open, &[entry("a", State::RolledBack, 95)], at(100)).unwrap();
        for line in [
            r#"poolshim_operations{cloud="a",state="parked"} 2"#,
            r#"poolshim_oldest_operation_age_seconds{cloud="a",state="parked"} 90"#,
            r#"poolshim_operations{cloud="a",state="failed"} 1"#,
            r#"poolshim_operations{cloud="other",state="held"} 1"#,
            r#"poolshim_operations{cloud="b\"\n",state="running"} 0"#,
        ] {
            assert!(page.lines().any(|shown| shown == line), "no {line} in {page}");
        }
    }
}
