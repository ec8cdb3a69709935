//! Remembers what the API server said of each namespace's pods, and decides when to ask again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use super::pod_security::Standard;
use crate::control::board::Board;
use crate::k8s::caches::Namespace;
use crate::k8s::request::Failure;

/// The least time between two questions about one namespace whose pods keep changing.
pub const PAUSE: Duration = Duration::from_secs(10);

pub type Question = (Arc<str>, Standard);

pub struct Answer {
    warning: Option<String>,
    /// The version of the namespace's pods.
    pods: u64,
    /// Whether other pods could get another answer. Under a standard that is in force, no new pod breaks it.
    may_change: bool,
    time: Instant,
}

#[derive(Default)]
pub struct Probes {
    answers: HashMap<Question, Answer>,
    /// Those that this pass has not used yet.
    earlier: HashMap<Question, Answer>,
}

pub struct Knowledge<'a> {
    pub is_answered: bool,
    pub warning: Option<&'a str>,
    pub is_due: bool,
    pub is_due_later: bool,
}

impl Probes {
    pub fn begin_pass(&mut self) {
        self.earlier = std::mem::take(&mut self.answers);
    }

    pub fn look_up(&mut self, board: &Board, question: &Question) -> Knowledge<'_> {
        let (is_listed, pods) = (board.pods.is_listed(), board.pods.version(&*question.0));
        if !is_listed || pods == 0 {
            return Knowledge { is_answered: is_listed, warning: None, is_due: false, is_due_later: !is_listed };
        }
        self.answers.extend(self.earlier.remove_entry(question));
        let Some(answer) = self.answers.get(question) else {
            return Knowledge { is_answered: false, warning: None, is_due: true, is_due_later: false };
        };
        let is_outdated = answer.may_change && answer.pods != pods;
        let is_due = is_outdated && answer.time.elapsed() >= PAUSE;
        Knowledge { is_answered: true, warning: answer.warning.as_deref(), is_due, is_due_later: is_outdated }
    }

    pub fn extend(&mut self, answers: impl IntoIterator<Item = (Question, Answer)>) {
        self.answers.extend(answers);
    }
}

/// `None` if the cache is behind.
pub async fn ask(
    board: &Board,
    client: &kube::Client,
    question: Question,
    namespace: &Namespace,
) -> Option<(Question, Answer)> {
    let ((name, standard), time) = (&question, Instant::now());
    let pods = board.pods.version(&**name);
    let answer = match standard.warning(client, name, namespace).await {
        Ok(warning) => {
            Answer { may_change: warning.is_some() || !standard.is_in_force(&namespace.labels), warning, pods, time }
        }
        Err(Failure { code: Some(404 | 409), .. }) => return None,
        Err(failure) => {
            warn!(namespace = &**name, %failure, "cannot ask which pods break Pod Security");
            Answer { warning: None, pods: 0, may_change: true, time }
        }
    };
    Some((question, answer))
}
