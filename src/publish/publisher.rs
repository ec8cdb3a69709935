//! Carries out a survey's writes, the most pressing first.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt, stream};
use tracing::warn;

use super::config_maps;
use super::survey::{Key, Survey, Write};
use crate::bundle::resolved::Contents;
use crate::k8s::caches::Caches;
use crate::k8s::report::CACHE_LAG;
use crate::k8s::request::CONCURRENCY;
use crate::metrics::TRUST;

/// Bounds a pass, so that a waiting pod's ConfigMap never queues behind thousands of others.
const WRITES_PER_PASS: usize = 400;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pod may be admitted just before its ConfigMap is retired, and show up in the cache just after.
const REMEMBER: Duration = Duration::from_mins(1);

struct Attempt {
    data: Option<Contents>,
    failure: Option<String>,
    pause: Duration,
    time: Instant,
}

#[derive(Default)]
pub struct Publisher {
    /// The last try of each write that the caches still call for.
    attempts: HashMap<Key, Attempt>,
    retired: HashMap<Key, (Contents, Instant)>,
}

impl Publisher {
    pub fn remembered(&self) -> HashMap<Key, Contents> {
        self.retired.iter().map(|(key, (data, _))| (key.clone(), data.clone())).collect()
    }

    pub fn is_waiting(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Adds what is still unwritten to the survey's tallies. Returns whether more can be written at once.
    pub async fn publish(&mut self, caches: &Caches, survey: &mut Survey<'_>) -> bool {
        self.retired.extend(survey.retired.drain(..).map(|(key, data)| (key, (data, Instant::now()))));
        self.retired.retain(|_, (_, seen)| seen.elapsed() < REMEMBER);
        let wanted: HashSet<_> = survey.writes.iter().map(|write| &write.key).collect();
        self.attempts.retain(|key, _| wanted.contains(key));

        let mut due: Vec<_> = survey
            .writes
            .iter()
            .filter(|write| self.attempt(write).is_none_or(|last| last.time.elapsed() >= last.pause))
            .collect();
        // Bundles before variables, in case a quota has room for only one.
        due.sort_by_key(|write| (self.attempt(write).is_some(), write.need, write.policy.is_none()));
        let has_more = due.len() > WRITES_PER_PASS;
        due.truncate(WRITES_PER_PASS);
        for round in due.chunk_by(|a, b| a.policy.is_some() == b.policy.is_some()) {
            let calls = round
                .iter()
                .map(|&write| config_maps::write(&caches.client, write).map(move |outcome| (write, outcome)).boxed());
            let mut calls = stream::iter(calls.collect::<Vec<_>>()).buffer_unordered(CONCURRENCY);
            while let Some((write, outcome)) = calls.next().await {
                self.record(caches, write, outcome.err().map(|failure| failure.to_string()));
            }
        }

        for write in &survey.writes {
            let Some(tally) = write.policy.and_then(|policy| survey.tallies.get_mut(policy)) else { continue };
            match self.attempt(write).map(|attempt| &attempt.failure) {
                None => tally.pending += 1,
                Some(Some(failure)) => tally.blocked.add(format!("{}: {failure}", write.key.0)),
                Some(None) => {}
            }
        }
        has_more
    }

    fn attempt(&self, write: &Write) -> Option<&Attempt> {
        self.attempts.get(&write.key).filter(|attempt| attempt.data == write.data)
    }

    fn record(&mut self, caches: &Caches, write: &Write, failure: Option<String>) {
        let failed_before = self.attempt(write).filter(|last| last.failure.is_some());
        let pause = match (&failure, failed_before) {
            (None, _) => CACHE_LAG,
            (Some(_), Some(last)) => (last.pause * 2).min(LONGEST_PAUSE),
            (Some(failure), None) => {
                warn!(
                    namespace = write.key.0,
                    name = write.key.1,
                    failure,
                    "cannot write a ConfigMap; will keep trying"
                );
                FIRST_PAUSE
            }
        };
        if failure.is_some() {
            caches.metrics.reconcile_failed(TRUST);
        }
        self.attempts
            .insert(write.key.clone(), Attempt { data: write.data.clone(), failure, pause, time: Instant::now() });
    }
}
