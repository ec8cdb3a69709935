//! A deadline for one call to the API server, and errors that are fit for a log.

use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    message: String,
}

impl Failure {
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>()?.code
    }

    /// Whether someone else changed, made or deleted the object first.
    pub fn lost_race(error: &anyhow::Error) -> bool {
        Self::code_of(error) == Some(409)
    }
}

pub async fn bounded<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let (code, message) = match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
        // Serde's message may quote the object, which may be a Secret.
        Ok(Err(kube::Error::SerdeError(_))) => (None, "the API server's answer is not what was expected".to_owned()),
        Ok(Err(error)) => (None, format!("cannot reach the API server: {}", anyhow::Error::from(error).root_cause())),
        Err(_) => (None, format!("the API server did not answer within {DEADLINE:?}")),
    };
    Err(Failure { code, message })
}
