//! The conversion webhook.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::judge::{JSON, SMALL_REVIEW, malformed};
use crate::http::limits::ConversionBody;
use crate::review::conversion::ConversionReply;

/// One piece of one large reply is made at a time, which bounds the memory and lets replies take turns.
static LARGE_PIECES: Semaphore = Semaphore::const_new(1);

/// The work is done on threads of its own, so that admission goes on beside a long list.
pub async fn convert(ConversionBody(body): ConversionBody) -> Response {
    let is_large = body.len() > SMALL_REVIEW;
    let reply = match spawn_blocking(|| ConversionReply::to(body)).await {
        Ok(Ok(reply)) => reply,
        Ok(Err(cause)) => return malformed("a ConversionReview", &cause),
        Err(_) => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    };
    let pieces = futures::stream::unfold(reply, move |mut reply| async move {
        let place = if is_large { LARGE_PIECES.acquire().await.ok() } else { None };
        let next_piece = move || {
            let _place = place;
            Some((reply.next()?, reply))
        };
        spawn_blocking(next_piece).await.ok()?
    });
    (JSON, Body::from_stream(pieces)).into_response()
}
