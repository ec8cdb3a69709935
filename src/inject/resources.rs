//! What a helper requests. Quota and the scheduler count the largest init container for the pod's whole life.
//!
//! A helper has the same requests and limits as a container of the pod, only lower. So the pod's totals, which quotas
//! and a LimitRange's `Pod` entries judge, stay as they were, and so does its QoS class.

use serde::{Deserialize, Serialize};

use super::quantity::Quantity;

const MIB: f64 = 1_048_576_000.0;
/// Less than one CPU, so that the kubelet reserves no core, and so no NUMA node, for a helper.
const CPU: Need = Need { request: Quantity::known("100m", 100.0), limit: Quantity::known("500m", 500.0) };
/// The helper takes up to 16 MiB, and the runtime starts it in the same cgroup.
const MEMORY: Need = Need { request: Quantity::known("64Mi", 64.0 * MIB), limit: Quantity::known("64Mi", 64.0 * MIB) };

struct Need {
    request: Quantity,
    limit: Quantity,
}

/// Only what quota, LimitRange and the QoS class look at. Devices and claims are not copied to helpers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "Amounts::is_empty", deserialize_with = "or_default")]
    pub limits: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty", deserialize_with = "or_default")]
    requests: Amounts,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Amounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ephemeral_storage: Option<Quantity>,
}

/// A manifest may say `limits:` and nothing after it.
fn or_default<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Amounts, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Amounts {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What LimitRanges demand of a container that is smaller than one which they accept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Floors {
    cpu: Floor,
    memory: Floor,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Floor {
    least: Option<Quantity>,
    /// Whether a limit may only be so many times the request.
    has_ratio: bool,
}

#[derive(Deserialize)]
pub struct LimitRange {
    spec: LimitRangeSpec,
}

#[derive(Deserialize)]
struct LimitRangeSpec {
    limits: Option<Vec<LimitRangeItem>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LimitRangeItem {
    #[serde(rename = "type")]
    kind: String,
    min: Amounts,
    max_limit_request_ratio: Amounts,
}

impl From<LimitRange> for Floors {
    fn from(range: LimitRange) -> Self {
        let items = range.spec.limits.into_iter().flatten().filter(|item| item.kind == "Container");
        let floors = |LimitRangeItem { min, max_limit_request_ratio: ratio, .. }| Self {
            cpu: Floor { least: min.cpu, has_ratio: ratio.cpu.is_some() },
            memory: Floor { least: min.memory, has_ratio: ratio.memory.is_some() },
        };
        items.map(floors).fold(Self::default(), Self::and)
    }
}

impl Floors {
    pub fn and(self, other: Self) -> Self {
        Self { cpu: self.cpu.and(other.cpu), memory: self.memory.and(other.memory) }
    }
}

impl Floor {
    fn and(self, other: Self) -> Self {
        let least = self.least.into_iter().chain(other.least).reduce(|a, b| if a.is_below(&b) { b } else { a });
        Self { least, has_ratio: self.has_ratio || other.has_ratio }
    }

    /// The same, but off a whole number of CPUs.
    fn for_shared_cpus(&self) -> Self {
        let whole = self.least.as_ref().and_then(Quantity::thousandths).filter(|least| least % 1000.0 == 0.0);
        let least = whole.map(|whole| format!("{}m", whole + 1.0).into()).or_else(|| self.least.clone());
        Self { least, ..*self }
    }

    fn lower(&self, need: &Need, request: &mut Option<Quantity>, limit: &mut Option<Quantity>) {
        let enough = |need: &Quantity| self.least.clone().filter(|least| need.is_below(least)).unwrap_or(need.clone());
        let (enough_request, mut enough_limit) = (enough(&need.request), enough(&need.limit));
        // A missing request defaults to the limit.
        let is_tied = self.has_ratio || request.is_none() || request == limit;
        if is_tied && request.as_ref().or(limit.as_ref()).is_some_and(|own| enough_request.is_below(own)) {
            enough_limit = enough_request.clone();
        }
        for (own, enough) in [(request, enough_request), (limit, enough_limit)] {
            if own.as_ref().is_some_and(|own| enough.is_below(own)) {
                *own = Some(enough);
            }
        }
    }
}

impl Resources {
    pub fn is_empty(&self) -> bool {
        self.limits.is_empty() && self.requests.is_empty()
    }

    /// Where the namespace's LimitRanges are not known, only the container's own amounts are sure to pass.
    pub fn for_helper(&self, floors: Option<&Floors>) -> Self {
        let Self { mut limits, mut requests } = self.clone();
        if let Some(floors) = floors {
            floors.cpu.for_shared_cpus().lower(&CPU, &mut requests.cpu, &mut limits.cpu);
            floors.memory.lower(&MEMORY, &mut requests.memory, &mut limits.memory);
        }
        Self { limits, requests }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The helper's request and limit, from the app's.
    fn cpu(request: &str, limit: &str, item: &Value) -> [String; 2] {
        let given = |amount: &str| json!({"cpu": Some(amount).filter(|amount| !amount.is_empty())});
        let own: Resources = from_value(json!({"requests": given(request), "limits": given(limit)})).unwrap();
        let range: LimitRange = from_value(json!({"spec": {"limits": [item]}})).unwrap();
        let helper = json!(own.for_helper(Some(&range.into())));
        ["requests", "limits"].map(|kind| helper[kind]["cpu"].as_str().unwrap_or_default().into())
    }

    #[test]
    fn a_helper_takes_what_it_needs_within_what_the_app_has_and_the_limit_range_wants() {
        let container = |field: &str, amount: &str| json!({"type": "Container", field: {"cpu": amount}});
        let (none, ratio) = (json!({"type": "Pod", "min": {"cpu": "2"}}), container("maxLimitRequestRatio", "2"));
        let cases = [
            ("4", "4000m", &none, ["100m", "100m"]),
            ("2", "4", &none, ["100m", "500m"]),
            ("10m", "200m", &none, ["10m", "200m"]),
            ("2", "", &none, ["100m", ""]),
            ("", "4", &none, ["", "100m"]),
            ("", "", &none, ["", ""]),
            ("0", "4", &none, ["0", "500m"]),
            ("2", "4", &container("min", "750m"), ["750m", "750m"]),
            ("4", "4", &container("min", "1"), ["1001m", "1001m"]),
            ("1", "1", &container("min", "1"), ["1", "1"]),
            ("2", "4", &ratio, ["100m", "100m"]),
            ("50m", "100m", &ratio, ["50m", "100m"]),
        ];
        for (request, limit, item, expected) in cases {
            assert_eq!(cpu(request, limit, item), expected, "{request} {limit} {item}");
        }
    }

    #[test]
    fn without_knowledge_of_limit_ranges_it_takes_the_apps() {
        let own: Resources = from_value(json!({"limits": {"memory": "1Gi"}, "requests": null})).unwrap();
        assert_eq!(json!(own.for_helper(None)), json!({"limits": {"memory": "1Gi"}}));
        assert_eq!(json!(own.for_helper(Some(&Floors::default()))), json!({"limits": {"memory": "64Mi"}}));
    }
}
