//! Lets namespaces take turns at costly reviews, so that one with a flood of them delays another by a single review,
//! and only a few are in memory at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Turns {
    /// Each lets one of a namespace's reviews queue for `places`.
    gates: Mutex<HashMap<String, Weak<Semaphore>>>,
    places: Arc<Semaphore>,
}

/// The turn ends when this is dropped.
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        Self { gates: Mutex::default(), places: Arc::new(Semaphore::new(at_once)) }
    }

    pub async fn take(&self, namespace: &str) -> Option<Turn> {
        let first = self.gate(namespace).acquire_owned().await.ok()?;
        Some(Turn { _permits: [first, self.places.clone().acquire_owned().await.ok()?] })
    }

    fn gate(&self, namespace: &str) -> Arc<Semaphore> {
        let mut gates = self.gates.lock();
        gates.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            gates.retain(|_, gate| gate.strong_count() > 0);
            let gate = Arc::new(Semaphore::new(1));
            gates.insert(namespace.into(), Arc::downgrade(&gate));
            gate
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_from_one_namespace_delays_another_by_one_turn() {
        let (turns, order) = (&Turns::new(1), &Mutex::new(String::new()));
        let review = |namespace| async move {
            let _turn = turns.take(namespace).await.unwrap();
            order.lock().push_str(namespace);
            tokio::task::yield_now().await;
        };
        futures::future::join_all(["a", "a", "a", "a", "b"].map(review)).await;
        assert_eq!(*order.lock(), "abaaa");
    }
}
