//! One look at the whole cluster: which ConfigMaps to write, and which pods and workloads are behind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::bundle::resolved::Bundle;
use crate::bundle::resolved::Contents;
use crate::fleet::census::{self, PodRecord, Standing};
use crate::fleet::rollout::Workload;
use crate::policy::compiled::Policy;
use crate::policy::id::PolicyId;
use crate::policy::selection::Selection;
use crate::policy::settings::{Settings, Variables};
use crate::policy::{NAMES_IN_STATUS, names};

/// A namespace and a name.
pub type Key = (String, String);

/// The most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It is absent and a pod refers to it.
    Awaited,
    Absent,
    Outdated,
    Unused,
}

#[derive(Debug)]
pub struct Write<'a> {
    pub key: Key,
    pub need: Need,
    /// `None` deletes it.
    pub data: Option<Contents>,
    /// Whose bundle it is.
    pub policy: Option<&'a PolicyId>,
}

/// A count, and the first names in alphabetical order, which keeps a status from changing needlessly.
#[derive(Default)]
pub struct Sample {
    pub count: usize,
    pub names: BTreeSet<String>,
}

impl Sample {
    pub fn add(&mut self, name: String) {
        self.count += 1;
        self.names.insert(name);
        if self.names.len() > NAMES_IN_STATUS {
            self.names.pop_last();
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub in_scope: usize,
    /// Namespaces whose write is yet to be tried.
    pub pending: usize,
    /// Namespaces whose write failed, each with the cause.
    pub blocked: Sample,
    pub stale: Sample,
    pub missed: Sample,
    pub not_restarted: Sample,
}

pub struct Survey<'a> {
    bundles: &'a HashMap<PolicyId, Arc<Bundle>>,
    /// What ConfigMaps that no policy wants any more last held.
    remembered: &'a HashMap<Key, Contents>,
    pub writes: Vec<Write<'a>>,
    /// ConfigMaps that exist and that no policy wants.
    pub retired: Vec<(Key, Contents)>,
    pub tallies: HashMap<&'a PolicyId, Tally>,
    /// Those that a policy with `onChange: Rollout` applies to, by `namespace/Kind/name`.
    pub workloads: BTreeMap<String, Workload>,
}

/// One namespace as the caches have it.
pub struct Place<'p, 'a> {
    pub name: &'p str,
    /// `None` in an excluded namespace, where we only clean up.
    pub policies: Option<Vec<&'a Policy>>,
    pub published: &'p BTreeMap<String, Contents>,
    pub pods: &'p BTreeMap<String, Box<PodRecord>>,
}

type Wanted<'a> = BTreeMap<String, (Contents, Option<&'a PolicyId>)>;

impl<'a> Survey<'a> {
    pub fn new(bundles: &'a HashMap<PolicyId, Arc<Bundle>>, remembered: &'a HashMap<Key, Contents>) -> Self {
        Self {
            bundles,
            remembered,
            writes: Vec::new(),
            retired: Vec::new(),
            tallies: HashMap::new(),
            workloads: BTreeMap::new(),
        }
    }

    pub fn visit(&mut self, place: &Place<'_, 'a>) {
        let named: BTreeSet<_> = place.pods.values().flat_map(|pod| pod.config_maps()).collect();
        let mut wanted = Wanted::new();
        if let Some(policies) = &place.policies {
            self.want_for_policies(policies, &mut wanted);
            for (name, pod) in place.pods {
                let selection = Selection::new(policies, &pod.labels, |policy| self.bundles.contains_key(&policy.id));
                for variables in [&selection.settings.all, &selection.settings.additive, &selection.settings.proxy] {
                    if pod.variables.iter().any(|name| name.ends_with(&variables.digest)) {
                        want_variables(variables, &mut wanted);
                    }
                }
                if pod.counts {
                    self.count(place, name, pod, &selection);
                }
            }
            // A pod must always be able to start, unless it is waiting for a TrustPolicy's first bundle.
            let awaits = |name| policies.iter().any(|policy| !policy.id.is_cluster() && policy.config_map == name);
            for &name in named.iter().filter(|&&name| !place.published.contains_key(name) && !awaits(name)) {
                wanted.entry(name.into()).or_insert_with(|| (self.last_held(place.name, name), None));
            }
        }

        for (name, data) in place.published.iter().filter(|(name, _)| !wanted.contains_key(*name)) {
            let key = (place.name.to_owned(), name.clone());
            if !named.contains(name.as_str()) {
                self.writes.push(Write { key: key.clone(), need: Need::Unused, data: None, policy: None });
            }
            self.retired.push((key, data.clone()));
        }
        for (name, (data, policy)) in wanted {
            let need = match place.published.get(&name) {
                Some(found) if *found == data => continue,
                Some(_) => Need::Outdated,
                None if named.contains(name.as_str()) => Need::Awaited,
                None => Need::Absent,
            };
            self.writes.push(Write { key: (place.name.into(), name), need, data: Some(data), policy });
        }
    }

    /// Each bundle, and the variables that each policy's pods most likely need, so that they are there beforehand.
    fn want_for_policies(&mut self, policies: &[&'a Policy], wanted: &mut Wanted<'a>) {
        let for_all_pods = |policy: &Policy| policy.spec.trust.pod_selector.is_empty();
        let with_settings: Vec<_> = policies.iter().copied().filter(|policy| policy.settings.is_some()).collect();
        for &policy in policies {
            let Some(bundle) = self.bundles.get(&policy.id) else { continue };
            self.tallies.entry(&policy.id).or_default().in_scope += 1;
            wanted.insert(policy.config_map.clone(), (bundle.data.clone(), Some(&policy.id)));
            let together: Vec<_> =
                with_settings.iter().copied().filter(|other| for_all_pods(other) || other.id == policy.id).collect();
            want_variables(&Settings::of(&together, &mut Vec::new()).all, wanted);
        }
    }

    fn last_held(&self, namespace: &str, name: &str) -> Contents {
        let empty = || (!name.starts_with(names::VARIABLES)).then(|| (names::BUNDLE_KEY.into(), String::new()));
        let remembered = self.remembered.get(&(namespace.into(), name.into()));
        remembered.cloned().unwrap_or_else(|| Arc::new(empty().into_iter().collect()))
    }

    fn count(&mut self, place: &Place, name: &str, pod: &PodRecord, selection: &Selection<'a>) {
        let bundles = self.bundles;
        let digest_of = |policy: &Policy| bundles.get(&policy.id).map(|bundle| bundle.digest.as_str());
        let mut outdated = false;
        for &policy in &selection.applied {
            let tally = self.tallies.entry(&policy.id).or_default();
            let sample = match pod.standing(selection, policy, digest_of(policy)) {
                Standing::Current => continue,
                Standing::Stale => &mut tally.stale,
                Standing::Missed => &mut tally.missed,
            };
            sample.add(format!("{}/{name}", place.name));
            outdated = true;
        }

        let Some(policy) = selection.applied.iter().find(|policy| policy.rolls_out()) else { return };
        let (kind, name) = pod.owner.as_ref().map_or(("Pod", name), |(kind, name)| (kind, name));
        let workload =
            self.workloads.entry(format!("{}/{kind}/{name}", place.name)).or_insert_with(|| Workload::new(&policy.id));
        workload.any_ready |= pod.ready;
        workload.all_ready &= pod.ready;
        if outdated && workload.wants.is_none() {
            // New pods must get the new bundle: it has to be in their namespace, and known to admission.
            let settled = selection.rooted().all(|policy| {
                bundles.get(&policy.id).is_some_and(|bundle| {
                    place.published.get(&policy.config_map) == Some(&bundle.data)
                        && policy.status.bundle_digest.as_ref() == Some(&bundle.digest)
                })
            });
            workload.settled = settled;
            workload.pod_labels.clone_from(&pod.labels);
            workload.wants = Some(census::revision(selection, digest_of));
        }
    }
}

fn want_variables(variables: &Variables, wanted: &mut Wanted) {
    if !variables.values.is_empty() {
        wanted.insert([names::VARIABLES, &variables.digest].concat(), (variables.values.clone(), None));
    }
}
