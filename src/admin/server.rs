//! Accepts the admin port's connections, and bounds how many there are and how long they may idle.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::{State, api};

/// One more closes the oldest, so that idle connections cannot lock the operator out.
const CONNECTIONS_MAX: usize = 32;
/// For the TLS handshake and for a request's head, and so also between two requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
const HEAD_BYTES_MAX: usize = 256 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub(super) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    let router = api::router(state.clone());
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= CONNECTIONS_MAX {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        let _ = stream.set_nodelay(true);
        let (tls, router) = (tls.clone(), router.clone());
        open.push_back(tokio::spawn(async move {
            let Some(tls) = tls else { return converse(stream, peer, router).await };
            if let Ok(Ok(stream)) = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(stream)).await {
                converse(stream, peer, router).await;
            }
        }));
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    // An error here is the peer's, and ends only its connection.
    let _ = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(HEAD_BYTES_MAX)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
