//! A pod as rootgraft sees it: the few fields that matter, whether to leave it alone, and which parts are ours.

pub mod injected;
pub mod record;
pub mod skip;
pub mod variable;
pub mod view;
